package journal

import (
	"fmt"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Record is one decision of the sequencer. An entry of the journal's log is
// any number of them. Applying one evaluates nothing, so members cannot
// disagree about it.
type Record struct {
	// Request is zero for the leader's own decisions, which have no Outcome.
	Request RequestID
	// OldestPending is the number below which Request's sender waits for nothing.
	OldestPending Sequence
	// Retry is set the first time that a client's own ID is decided.
	Retry   *Retry
	Outcome Outcome

	// Writes, if there are any, are the next revision.
	Writes []mvcc.Write
	// Effect, which may be nil, follows the writes.
	Effect Effect
}

// The parts that an encoded record may have.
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

// appendRecords decodes an entry. The records' keys and values alias it.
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
