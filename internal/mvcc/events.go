package mvcc

import (
	"bytes"
	"cmp"
	"fmt"
)

// A batch of events ends with the revision in which it reaches one of these limits.
const (
	batchEvents = 1000
	// batchSkipped limits the keys that are passed over because they lie outside the span.
	batchSkipped = 100_000
)

const (
	// eventHeld is the memory that the Meter is charged for an event, besides its key.
	eventHeld = 256
	// indexedKeyScanned is the work that the Meter is charged for each key of the index, in the span or not.
	indexedKeyScanned = 16
)

// ListEvents returns the writes to span in the revisions from..through, in the
// order they were made. It reads one bounded batch of whole revisions, so through
// may be lower than upTo. It is lower than from if the index has no such revision.
//
// The index holds no values. Each event has only its Key and Modified, and
// Version 1 if it is a put; FillEvent reads the rest. The error is ErrCompacted
// if from has been trimmed from the index.
func ListEvents(index *ChangeIndex, span Span, from, upTo Revision, meter Meter) (events []KeyValue, through Revision, err error) {
	through = max(from-1, FirstRevision)
	skipped := 0
	var refusal error
	err = index.Read(from, func(c IndexedChange) bool {
		if c.Revision > upTo {
			return false
		}
		c.Keys(func(key []byte, deleted bool) {
			if refusal != nil {
				return
			}
			if !span.Contains(key) {
				skipped++
				refusal = meter.Use(indexedKeyScanned, 0)
				return
			}
			refusal = meter.Use(indexedKeyScanned, eventHeld+int64(len(key)))
			event := KeyValue{Key: bytes.Clone(key), Modified: c.Revision}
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

// FillEvent replaces an event from ListEvents with the whole version that it
// names. A deletion is complete already, and costs no read.
func FillEvent(keys Reader, event *KeyValue) error {
	if event.Deleted() {
		return nil
	}
	kv, found, err := keys.Get(event.Key, event.Modified, WithValues)
	if err != nil {
		return err
	}
	if !found || kv.Modified != event.Modified {
		return fmt.Errorf("the store lacks a version that revision %d wrote", event.Modified)
	}
	*event = kv
	return nil
}
