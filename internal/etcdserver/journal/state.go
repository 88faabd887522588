package journal

import (
	"fmt"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Summary is the small part of a State. A copy of it is independent: its
// slices are replaced, never changed.
type Summary struct {
	// Format is the latest that every node is known to read. Records and messages may use no later one.
	Format wire.Format

	Revision  mvcc.Revision
	Compacted mvcc.Revision
	// SafePoint is the lowest revision that the regions keep readable.
	SafePoint mvcc.Revision
	Alarms    []Alarm
	// Shortages are the nodes whose NOSPACE alarm stands for their lack of room.
	Shortages []raftimpl.NodeID
	Members   []Member // by ID
	// Removed are the former members, whose IDs are never used again.
	Removed []raftimpl.NodeID
	Auth    *auth.Store

	// Logical bytes since the first revision: of all versions, of those that
	// a compaction at Revision would free, and of those that one has freed.
	written, garbage, freed int64
	// bulky is that of the last Compact.
	dropPrevKV bool
}

// Discardable is where the safe point is going. As a rule that is one below the
// compaction point, where an event at that point finds its previous value.
func (s *Summary) Discardable() mvcc.Revision {
	if s.dropPrevKV {
		return s.Compacted
	}
	return s.Compacted - 1
}

// Size is the logical bytes of the versions not yet compacted, in the tail or in regions.
func (s *Summary) Size() int64 { return s.written - s.freed }

// State is all that deciding a request depends on, but for the keys. The
// journal has the committed one; the sequencer runs a clone ahead of it.
type State struct {
	Summary
	Leases  *lease.Table
	Dedup   DedupTable
	Retries RetryTable
}

// NewState is that of a cluster with no members, before any write.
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

// Apply takes the next record.
func (s *State) Apply(rec *Record) {
	if rec.Request != (RequestID{}) {
		s.Dedup.add(rec.Request, rec.OldestPending, rec.Outcome)
	}
	if rec.Retry != nil {
		s.Retries.known.Set(&retried{*rec.Retry, rec.Outcome})
	}
	if len(rec.Writes) > 0 {
		s.Revision++
	}
	// A revocation writes only the deletions of its lease's keys, which its effect detaches in bulk.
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
