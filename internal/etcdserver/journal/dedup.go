package journal

import (
	"maps"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Boot tells the runs of a member apart. Each run has a higher one than the last.
type Boot uint64

// Sequence numbers the requests of one run of a member, from 1.
type Sequence uint64

// Sender is one run of a member, which forwards requests to the leader.
type Sender struct {
	Member raftimpl.NodeID
	Boot   Boot
}

// RequestID is the ID that a member's forwarder gives a write, so that it can safely
// send the write again.
type RequestID struct {
	Sender
	Sequence Sequence
}

// Encode appends the ID to w.
func (id RequestID) Encode(w *wire.Writer) {
	w.Uint(uint64(id.Member))
	w.Uint(uint64(id.Boot))
	w.Uint(uint64(id.Sequence))
}

// DecodeRequestID reads what RequestID.Encode wrote.
func DecodeRequestID(r *wire.Reader) RequestID {
	return RequestID{Sender{raftimpl.NodeID(r.Uint()), Boot(r.Uint())}, Sequence(r.Uint())}
}

// DedupTable is the deduplication table. It remembers the outcomes of the requests that
// members have forwarded, so that a resend is not applied again. With each request a
// member says which is the oldest that it still waits for, and the table drops the
// outcomes before that one. So it stays small, and depends on no clock. Applications
// cannot say that, so their IDs go in a RetryTable.
type DedupTable struct {
	sessions map[raftimpl.NodeID]*session
}

// session is the table's part for the latest run of one member. A request of a later run
// replaces it, since nobody waits for the earlier run's requests any more.
type session struct {
	boot Boot
	// oldestPending is the highest OldestPending of any record from this run.
	oldestPending Sequence
	// outcomes holds the outcomes of the decided requests from oldestPending on.
	outcomes map[Sequence]Outcome
}

func newDedupTable() DedupTable { return DedupTable{map[raftimpl.NodeID]*session{}} }

func (t *DedupTable) clone() DedupTable {
	c := newDedupTable()
	for member, s := range t.sessions {
		c.sessions[member] = &session{s.boot, s.oldestPending, maps.Clone(s.outcomes)}
	}
	return c
}

// IsNew reports whether a request is still to be decided: it has no outcome yet, and its
// sender has neither given up on it nor restarted.
func (t *DedupTable) IsNew(id RequestID) bool {
	s := t.sessions[id.Member]
	if s == nil || s.boot != id.Boot {
		return s == nil || s.boot < id.Boot
	}
	_, decided := s.outcomes[id.Sequence]
	return !decided && id.Sequence >= s.oldestPending
}

// Outcome returns the outcome of a decided request that its sender may still wait for.
func (t *DedupTable) Outcome(id RequestID) (o Outcome, decided bool) {
	if s := t.sessions[id.Member]; s != nil && s.boot == id.Boot {
		o, decided = s.outcomes[id.Sequence]
	}
	return o, decided
}

func (t *DedupTable) add(id RequestID, oldestPending Sequence, o Outcome) {
	s := t.session(id.Sender)
	s.outcomes[id.Sequence] = o
	if oldestPending <= s.oldestPending {
		return
	}
	// Walk the outcomes or the range of numbers to be dropped, whichever is shorter.
	if oldestPending-s.oldestPending > Sequence(len(s.outcomes)) {
		maps.DeleteFunc(s.outcomes, func(n Sequence, _ Outcome) bool { return n < oldestPending })
		s.oldestPending = oldestPending
	}
	for ; s.oldestPending < oldestPending; s.oldestPending++ {
		delete(s.outcomes, s.oldestPending)
	}
}

func (t *DedupTable) session(from Sender) *session {
	s := t.sessions[from.Member]
	if s == nil || s.boot != from.Boot {
		s = &session{boot: from.Boot, outcomes: map[Sequence]Outcome{}}
		t.sessions[from.Member] = s
	}
	return s
}
