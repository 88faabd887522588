package watch

import (
	"context"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// event is one write, shared by all the synced watchers that want it.
type event struct {
	// plain is the event without its previous value. It lacks its own value too, until the
	// first watcher that is sent it has expanded that of version, which the member's loop has no time for.
	plain     mvccpb.Event
	version   mvcc.KeyValue
	expand    sync.Once
	expandErr error

	// previous is the version before, if the hub remembered it.
	previous *mvcc.KeyValue
	// The first watcher that wants the previous value reads it for all, holding mu.
	// withPrevious or err is then the result.
	mu           sync.Mutex
	withPrevious *mvccpb.Event
	err          error
}

func newEvent(kv mvcc.KeyValue) *event {
	e := &event{version: kv}
	kv.Value = mvcc.Value{}
	e.plain.Kv, _ = kv.Proto() // Only a value can fail to expand.
	if kv.Deleted() {
		e.plain.Type = mvccpb.Event_DELETE
	}
	return e
}

// detachedEvent is newEvent with a copy of the key and value. The originals would
// keep their whole log entry in memory for as long as the slowest queue held them.
func detachedEvent(kv mvcc.KeyValue) *event {
	kv.Own()
	return newEvent(kv)
}

func (e *event) revision() mvcc.Revision { return mvcc.Revision(e.plain.Kv.ModRevision) }

// proto returns the event as w asked for it, which may take a read of the previous
// value. The result is shared, so nobody may change it.
func (e *event) proto(ctx context.Context, history History, w *watcher) (*mvccpb.Event, error) {
	e.expand.Do(func() { e.plain.Kv.Value, e.expandErr = e.version.Value.Bytes() })
	if e.expandErr != nil {
		return nil, e.expandErr
	}
	if creates := e.plain.Kv.Version == 1; creates || !w.prevKV || e.revision() <= w.compactedAtStart {
		return &e.plain, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.withPrevious != nil || e.err != nil {
		return e.withPrevious, e.err
	}
	previous, ok, err := e.readPrevious(ctx, history)
	switch {
	case err != nil && ctx.Err() != nil:
		// Only this stream has ended, so the error is not kept for the others.
		return nil, err
	case err != nil:
		e.err = err
	case !ok:
		// The write did not create the key, so there was a previous version, and it has been discarded.
		e.err = mvcc.ErrCompacted
	default:
		e.withPrevious = &mvccpb.Event{Type: e.plain.Type, Kv: e.plain.Kv}
		e.withPrevious.PrevKv, e.err = previous.Proto()
	}
	return e.withPrevious, e.err
}

func (e *event) readPrevious(ctx context.Context, history History) (mvcc.KeyValue, bool, error) {
	if e.previous != nil {
		return *e.previous, true, nil
	}
	return history.Previous(ctx, e.version.Key, e.revision())
}
