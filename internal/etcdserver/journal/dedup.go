package journal

import (
	"maps"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// DedupWindow is how long a request can be repeated and get its first outcome.
const DedupWindow = 60 * time.Second

// Boot tells the runs of a member apart. It rises with each.
type Boot uint64

// Sequence numbers the requests of one run of a member, from 1.
type Sequence uint64

// Client is a run of a member, as the sender of requests.
type Client struct {
	Member raftimpl.NodeID
	Boot   Boot
}

// RequestID is what a member stamps on a write, so that it can send it again.
type RequestID struct {
	Client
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
	return RequestID{Client{raftimpl.NodeID(r.Uint()), Boot(r.Uint())}, Sequence(r.Uint())}
}

// History remembers the outcomes of members' requests, so that a repeat is not
// applied again. A member says which of its requests it is done with, which keeps
// this small and independent of clocks. An application cannot: see Retries.
type History struct {
	sessions map[raftimpl.NodeID]*session
}

type session struct {
	boot     Boot
	settled  Sequence
	outcomes map[Sequence]Outcome // of the decided requests from settled up
}

func newHistory() History { return History{map[raftimpl.NodeID]*session{}} }

func (h *History) clone() History {
	c := newHistory()
	for member, s := range h.sessions {
		c.sessions[member] = &session{s.boot, s.settled, maps.Clone(s.outcomes)}
	}
	return c
}

// IsNew reports whether a request is neither decided nor given up by its sender.
func (h *History) IsNew(id RequestID) bool {
	s := h.sessions[id.Member]
	if s == nil || s.boot != id.Boot {
		return s == nil || s.boot < id.Boot
	}
	_, decided := s.outcomes[id.Sequence]
	return !decided && id.Sequence >= s.settled
}

// Outcome returns what became of a request that its sender still waits for.
func (h *History) Outcome(id RequestID) (o Outcome, decided bool) {
	if s := h.sessions[id.Member]; s != nil && s.boot == id.Boot {
		o, decided = s.outcomes[id.Sequence]
	}
	return o, decided
}

func (h *History) add(id RequestID, settled Sequence, o Outcome) {
	s := h.session(id.Client)
	s.outcomes[id.Sequence] = o
	if settled <= s.settled {
		return
	}
	if settled-s.settled > Sequence(len(s.outcomes)) {
		maps.DeleteFunc(s.outcomes, func(n Sequence, _ Outcome) bool { return n < settled })
		s.settled = settled
	}
	for ; s.settled < settled; s.settled++ {
		delete(s.outcomes, s.settled)
	}
}

func (h *History) session(c Client) *session {
	s := h.sessions[c.Member]
	if s == nil || s.boot != c.Boot {
		s = &session{boot: c.Boot, outcomes: map[Sequence]Outcome{}}
		h.sessions[c.Member] = s
	}
	return s
}
