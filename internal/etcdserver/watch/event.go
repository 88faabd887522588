package watch

import (
	"context"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// event is one write, shared by all the synced watchers that want it.
type event struct {
	plain mvccpb.Event

	// mu makes the first watcher that wants the previous value fetch it for all.
	mu           sync.Mutex
	withPrevious *mvccpb.Event
	err          error
}

func newEvent(kv mvcc.KeyValue) *event {
	e := &event{plain: mvccpb.Event{Kv: kv.Proto()}}
	if kv.Deleted() {
		e.plain.Type = mvccpb.Event_DELETE
	}
	return e
}

// detachedEvent copies the bytes, which would otherwise keep their whole
// journal entry alive for as long as the slowest queue holds them.
func detachedEvent(kv mvcc.KeyValue) *event {
	both := slices.Concat(kv.Key, kv.Value)
	kv.Key, kv.Value = both[:len(kv.Key):len(kv.Key)], both[len(kv.Key):]
	return newEvent(kv)
}

func (e *event) revision() mvcc.Revision { return mvcc.Revision(e.plain.Kv.ModRevision) }

// proto returns the event as w asked for it. Nobody may change the result.
func (e *event) proto(ctx context.Context, store History, w *watcher) (*mvccpb.Event, error) {
	if creates := e.plain.Kv.Version == 1; creates || !w.prevKV || e.revision() <= w.compactedAtStart {
		return &e.plain, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.withPrevious != nil || e.err != nil {
		return e.withPrevious, e.err
	}
	previous, ok, err := store.Previous(ctx, e.plain.Kv.Key, e.revision())
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, err // this stream's end says nothing about the others
	case err != nil:
		e.err = err
	case !ok:
		// The write replaced something, so the store has let go of it.
		e.err = mvcc.ErrCompacted
	default:
		e.withPrevious = &mvccpb.Event{Type: e.plain.Type, Kv: e.plain.Kv, PrevKv: previous.Proto()}
	}
	return e.withPrevious, e.err
}
