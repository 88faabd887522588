package journal

import (
	"fmt"

	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// State is everything that deciding a request depends on, except the keys themselves.
// The journal has the committed State, and the sequencer has a clone that runs ahead of
// it. Both change only by applying the same records in the same order.
type State struct {
	Summary
	Leases *lease.Table
	// Dedup recognizes the requests that members resend, and Retries those that applications
	// do.
	Dedup   DedupTable
	Retries RetryTable
}

// NewState returns the state of a cluster with no members, before any write.
func NewState() *State {
	return &State{
		Summary: Summary{Format: wire.Format1, Revision: mvcc.FirstRevision, Compacted: mvcc.NeverCompacted},
		Leases:  lease.NewTable(),
		Dedup:   newDedupTable(),
		Retries: newRetryTable(),
	}
}

// Clone returns an independent copy.
func (s *State) Clone() *State {
	return &State{s.Summary, s.Leases.Clone(), s.Dedup.clone(), s.Retries.clone()}
}

// Apply applies the next record. It panics if the record was decided against another
// revision.
func (s *State) Apply(rec *Record) {
	if rec.Request != (RequestID{}) {
		s.Dedup.add(rec.Request, rec.OldestPending, rec.Outcome)
	}
	if rec.Retry != nil {
		s.Retries.known.Set(&retryOutcome{*rec.Retry, rec.Outcome})
	}
	if len(rec.Writes) > 0 {
		s.Revision++
	}
	// A revocation's only writes delete its lease's keys. Its effect detaches them all at once, which is faster.
	_, revokes := rec.Effect.(Revoke)
	for i := range rec.Writes {
		w := &rec.Writes[i]
		if w.Modified != s.Revision {
			panic(fmt.Sprintf("journal: a write at revision %d follows revision %d", w.Modified, s.Revision-1))
		}
		s.written += w.Size()
		s.garbage += w.Garbage()
		if !revokes {
			s.Leases.ApplyWrite(w)
		}
	}
	if rec.Effect != nil {
		rec.Effect.apply(s)
	}
}
