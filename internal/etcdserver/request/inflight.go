package request

import (
	"context"
	"sync/atomic"
)

// InFlight counts the requests that may yet read keys, so that a member can tell
// when all those from before some moment have ended. It counts in two halves.
// New requests join one, so the other empties even under constant load.
type InFlight struct {
	joins  atomic.Int32 // the half that new requests join
	halves [2]atomic.Int64
}

// Counted is one request of an InFlight.
type Counted struct{ half *atomic.Int64 }

// Begin counts a request until its End.
func (f *InFlight) Begin() Counted {
	half := &f.halves[f.joins.Load()]
	half.Add(1)
	return Counted{half}
}

// End says that the request will read no more.
func (c Counted) End() { c.half.Add(-1) }

// IsZero reports whether no request is in flight.
func (f *InFlight) IsZero() bool { return f.halves[0].Load() == 0 && f.halves[1].Load() == 0 }

// Drain returns once every request that began before the call has ended. It sends
// new requests to one half while it waits for the other, and then swaps the two.
func (f *InFlight) Drain(ctx context.Context, w *Waiter) error {
	for half := range int32(2) {
		f.joins.Store(1 - half)
		if err := w.Until(ctx, func() bool { return f.halves[half].Load() == 0 }); err != nil {
			return err
		}
	}
	return nil
}
