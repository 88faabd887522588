package journal

import (
	"fmt"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Record is one decision of the sequencer. An entry of the journal's log holds any
// number of records. A record carries results and not the request, so applying it
// evaluates nothing, and members cannot disagree about it.
type Record struct {
	// Request is the request that the record answers. It is zero for the leader's own
	// decisions, which have no Outcome.
	Request RequestID
	// OldestPending is the lowest sequence number that Request's sender still waited for
	// when it sent Request.
	OldestPending Sequence
	// Retry is the application's own ID for the request, if Outcome is to be remembered
	// under it. The record of a repeat has none.
	Retry   *Retry
	Outcome Outcome

	// Writes, if there are any, make up the next revision.
	Writes []mvcc.Write
	// Effect, which may be nil, is applied after the writes.
	Effect Effect
}

// An encoded record starts with a byte of these flags, which say what parts follow.
const (
	hasRequest byte = 1 << iota
	hasRetry
	hasEffect
)

// Encode appends the record to an entry.
func (rec *Record) Encode(w *wire.Writer) {
	partsAt := len(*w)
	w.Byte(0)
	if rec.Request != (RequestID{}) {
		(*w)[partsAt] |= hasRequest
		rec.Request.Encode(w)
		w.Uint(uint64(rec.Request.Sequence - rec.OldestPending))
		rec.Outcome.encode(w)
	}
	if rec.Retry != nil {
		(*w)[partsAt] |= hasRetry
		rec.Retry.Encode(w)
	}
	mvcc.EncodeWrites(w, rec.Writes)
	if rec.Effect != nil {
		(*w)[partsAt] |= hasEffect
		rec.Effect.encode(w)
	}
}

// appendRecords decodes an entry's records. Their keys and values point into the entry's
// memory.
func appendRecords(records []Record, entry []byte) ([]Record, error) {
	r := wire.NewReader(entry)
	for r.More() {
		var rec Record
		parts := r.Byte()
		if parts >= hasEffect<<1 {
			r.Fail()
		}
		if parts&hasRequest != 0 {
			rec.Request = DecodeRequestID(r)
			rec.OldestPending = rec.Request.Sequence - Sequence(r.Uint())
			rec.Outcome = decodeOutcome(r)
		}
		if parts&hasRetry != 0 {
			rec.Retry = DecodeRetry(r)
		}
		rec.Writes = mvcc.DecodeWrites(r)
		if parts&hasEffect != 0 {
			rec.Effect = decodeEffect(r)
		}
		records = append(records, rec)
	}
	if err := r.Finish(); err != nil {
		return nil, fmt.Errorf("reading an entry of the journal: %w", err)
	}
	return records, nil
}
