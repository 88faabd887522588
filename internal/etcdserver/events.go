package etcdserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// A batch of past events ends with the revision in which it passes one of these.
const (
	batchEvents  = 1000
	batchBytes   = 1 << 20
	batchSkipped = 100_000 // keys of the change index outside the watch
)

// What the budget counts for an event beside its key and value, and for passing over a key.
const (
	eventBytes   = 256
	skippedBytes = 16
)

// errHistoryMoved says that a snapshot or a trim overtook a read. The next view tells what is left.
var errHistoryMoved = errors.New("the history changed while it was read")

// eventStore is the watch.Store: the change index names the keys, and the regions have the values.
type eventStore struct {
	journal *journal.Journal
	regions *multiregion.Node
}

func (s eventStore) Events(ctx context.Context, span mvcc.Span, from, upTo mvcc.Revision) ([]mvcc.KeyValue, mvcc.Revision, error) {
	view := s.journal.View()
	if from < view.Compacted {
		return nil, 0, mvcc.ErrCompacted
	}
	reservation := admission.From(ctx)
	events, through, err := indexedEvents(reservation, view.Index, span, from, upTo)
	if err == nil {
		events, through, err = withValues(reservation, s.regions.Reader(ctx, view.Ledger, view.Revision), events, through)
	}
	if errors.Is(err, mvcc.ErrCompacted) || (err == nil && through < from) {
		err = errHistoryMoved
	}
	return events, through, err
}

// indexedEvents returns events with keys and revisions only. A put has version 1.
func indexedEvents(meter mvcc.Meter, index *mvcc.ChangeIndex, span mvcc.Span, from, upTo mvcc.Revision) (events []mvcc.KeyValue, through mvcc.Revision, err error) {
	through = max(from-1, mvcc.FirstRevision)
	skipped := 0
	var refusal error
	err = index.Read(from, func(c mvcc.IndexedChange) bool {
		if c.Revision > upTo {
			return false
		}
		c.Keys(func(key []byte, deleted bool) {
			if refusal != nil {
				return
			}
			if !span.Contains(key) {
				skipped, refusal = skipped+1, meter.Use(skippedBytes, 0)
				return
			}
			refusal = meter.Use(skippedBytes, eventBytes+int64(len(key)))
			event := mvcc.KeyValue{Key: bytes.Clone(key), Modified: c.Revision}
			if !deleted {
				event.Version = 1
			}
			events = append(events, event)
		})
		through = c.Revision
		return refusal == nil && len(events) < batchEvents && skipped < batchSkipped
	})
	return events, through, cmp.Or(refusal, err)
}

func withValues(meter mvcc.Meter, keys mvcc.Reader, events []mvcc.KeyValue, through mvcc.Revision) ([]mvcc.KeyValue, mvcc.Revision, error) {
	var size int64
	for i, event := range events {
		if size >= batchBytes && event.Modified != events[i-1].Modified {
			return events[:i], event.Modified - 1, nil
		}
		if !event.Deleted() {
			if err := fillEvent(keys, &events[i]); err != nil {
				return nil, 0, err
			}
			if err := meter.Use(events[i].Size(), int64(len(events[i].Value))); err != nil {
				return nil, 0, err
			}
		}
		size += events[i].Size()
	}
	return events, through, nil
}

func (s eventStore) Previous(ctx context.Context, key []byte, rev mvcc.Revision) (mvcc.KeyValue, bool, error) {
	view := s.journal.View()
	return s.regions.Reader(ctx, view.Ledger, view.Revision).Get(key, rev-1)
}

func fillEvent(keys mvcc.Reader, event *mvcc.KeyValue) error {
	if event.Deleted() {
		return nil
	}
	kv, found, err := keys.Get(event.Key, event.Modified)
	if err != nil {
		return err
	}
	if !found || kv.Modified != event.Modified {
		return fmt.Errorf("the store lacks a version that revision %d wrote", event.Modified)
	}
	*event = kv
	return nil
}
