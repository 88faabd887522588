package request

import (
	"context"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/readindex"
)

// Views hands out views of the journal, from which every read starts.
type Views struct {
	waiter *Waiter
	latest func() *journal.View
	rounds *readindex.Batcher
}

// NewViews is given the function that returns the journal's latest view.
func NewViews(w *Waiter, latest func() *journal.View, rounds *readindex.Batcher) *Views {
	return &Views{waiter: w, latest: latest, rounds: rounds}
}

// Latest returns what this member has applied. It needs no quorum, and may be stale.
func (v *Views) Latest() *journal.View { return v.latest() }

// Linearizable returns a view with every write that any member answered before the call.
func (v *Views) Linearizable(ctx context.Context) (*journal.View, error) {
	if round := v.rounds.Join(); round != nil {
		if err := v.waiter.Wait(ctx, round.Done()); err != nil {
			return nil, err
		}
		if round.TimedOut() {
			return nil, ErrTimeout
		}
	}
	return v.latest(), nil
}

// For returns the latest view for a serializable request, and a linearizable one for any other.
func (v *Views) For(ctx context.Context, serializable bool) (*journal.View, error) {
	if serializable {
		return v.latest(), nil
	}
	return v.Linearizable(ctx)
}
