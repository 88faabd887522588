package watch

import (
	"context"
	"errors"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// replayBatchBytes ends a batch with the revision in which its keys and values reach this size.
const replayBatchBytes = 1 << 20

// errHistoryMoved says that the change index was trimmed or replaced, or old
// versions were discarded, during a read. That alone must not cancel a watcher:
// the next attempt sees the new compaction point, and finds out whether it has to.
var errHistoryMoved = errors.New("the history changed while it was read")

// Replay is a member's History. It rebuilds past events from two sources: the
// change index lists the keys that each revision wrote, and a read of such a key
// at that revision gives the value. It keeps no state, and any goroutine may use it.
type Replay struct {
	// Latest returns the member's keys at its current revision, with the
	// compaction point of that moment, and its change index. Reads of the keys
	// give up when ctx ends. The snapshot's Meter is not used.
	Latest func(ctx context.Context) (mvcc.Snapshot, *mvcc.ChangeIndex)
}

// Events implements History.
func (r Replay) Events(ctx context.Context, span mvcc.Span, from, upTo mvcc.Revision) ([]mvcc.KeyValue, mvcc.Revision, error) {
	keys, index := r.Latest(ctx)
	if from < keys.Compacted {
		return nil, 0, mvcc.ErrCompacted
	}
	reservation := admission.From(ctx)
	events, through, err := mvcc.ListEvents(index, span, from, upTo, reservation)
	if err == nil {
		events, through, err = fillBatch(keys.Reader, events, through, reservation)
	}
	if errors.Is(err, mvcc.ErrCompacted) || (err == nil && through < from) {
		err = errHistoryMoved
	}
	return events, through, err
}

// fillBatch reads the values of events. If they reach replayBatchBytes, it drops
// the revisions that follow, and returns a lower through.
func fillBatch(keys mvcc.Reader, events []mvcc.KeyValue, through mvcc.Revision, meter mvcc.Meter) ([]mvcc.KeyValue, mvcc.Revision, error) {
	var size int64
	for i, event := range events {
		if size >= replayBatchBytes && event.Modified != events[i-1].Modified {
			return events[:i], event.Modified - 1, nil
		}
		if !event.Deleted() {
			if err := mvcc.FillEvent(keys, &events[i]); err != nil {
				return nil, 0, err
			}
			if err := meter.Use(events[i].Size(), events[i].Value.Size()); err != nil {
				return nil, 0, err
			}
		}
		size += events[i].Size()
	}
	return events, through, nil
}

// Previous implements History.
func (r Replay) Previous(ctx context.Context, key []byte, rev mvcc.Revision) (mvcc.KeyValue, bool, error) {
	keys, _ := r.Latest(ctx)
	return keys.Reader.Get(key, rev-1, mvcc.WithValues)
}
