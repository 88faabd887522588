package journal

import (
	"maps"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// DedupWindow is how long a request can be repeated and get its first outcome.
const DedupWindow = 60 * time.Second

// MaxClockSkew is how far an application's clock may be ahead of the leader's.
const MaxClockSkew = 15 * time.Second

// Boot tells the runs of a member apart. It rises with each.
type Boot uint64

// Sequence numbers the requests of one run of a member, from 1.
type Sequence uint64

// Sender is a run of a member, as the sender of requests.
type Sender struct {
	Member raftimpl.NodeID
	Boot   Boot
}

// RequestID is what a member stamps on a write, so that it can send it again.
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

// DedupTable remembers the outcomes of members' requests, so that a repeat is not
// applied again. A member says which of its requests it is done with, which keeps
// this small and independent of clocks. An application cannot: see Retries.
type DedupTable struct {
	sessions map[raftimpl.NodeID]*session
}

type session struct {
	boot          Boot
	oldestPending Sequence
	outcomes      map[Sequence]Outcome // of the decided requests from settled up
}

func newDedupTable() DedupTable { return DedupTable{map[raftimpl.NodeID]*session{}} }

func (h *DedupTable) clone() DedupTable {
	c := newDedupTable()
	for member, s := range h.sessions {
		c.sessions[member] = &session{s.boot, s.oldestPending, maps.Clone(s.outcomes)}
	}
	return c
}

// IsNew reports whether a request is neither decided nor given up by its sender.
func (h *DedupTable) IsNew(id RequestID) bool {
	s := h.sessions[id.Member]
	if s == nil || s.boot != id.Boot {
		return s == nil || s.boot < id.Boot
	}
	_, decided := s.outcomes[id.Sequence]
	return !decided && id.Sequence >= s.oldestPending
}

// Outcome returns what became of a request that its sender still waits for.
func (h *DedupTable) Outcome(id RequestID) (o Outcome, decided bool) {
	if s := h.sessions[id.Member]; s != nil && s.boot == id.Boot {
		o, decided = s.outcomes[id.Sequence]
	}
	return o, decided
}

func (h *DedupTable) add(id RequestID, oldestPending Sequence, o Outcome) {
	s := h.session(id.Sender)
	s.outcomes[id.Sequence] = o
	if oldestPending <= s.oldestPending {
		return
	}
	if oldestPending-s.oldestPending > Sequence(len(s.outcomes)) {
		maps.DeleteFunc(s.outcomes, func(n Sequence, _ Outcome) bool { return n < oldestPending })
		s.oldestPending = oldestPending
	}
	for ; s.oldestPending < oldestPending; s.oldestPending++ {
		delete(s.outcomes, s.oldestPending)
	}
}

func (h *DedupTable) session(c Sender) *session {
	s := h.sessions[c.Member]
	if s == nil || s.boot != c.Boot {
		s = &session{boot: c.Boot, outcomes: map[Sequence]Outcome{}}
		h.sessions[c.Member] = s
	}
	return s
}
