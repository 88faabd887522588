package journal

import (
	"bytes"
	"cmp"
	"maps"
	"time"

	"github.com/tidwall/btree"

	"github.com/hmetcd/hmetcd/raftimpl"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

// HistoryWindow is how long a request can be repeated and get its first outcome.
const HistoryWindow = 60 * time.Second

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

// Hash is the first half of a SHA-256.
type Hash [16]byte

// Retry is the identity that an application gave to a request, so that it can
// send it again to any member.
type Retry struct {
	Created int64 // Unix milliseconds
	ID      Hash  // of the application's client and request IDs
	// Digest is of the request. A repeat that differs is refused, or else a
	// borrowed ID would show another request's results.
	Digest Hash
}

// Encode appends the identity to w.
func (id *Retry) Encode(w *wire.Writer) {
	w.Int(id.Created)
	w.Bytes(id.ID[:])
	w.Bytes(id.Digest[:])
}

// DecodeRetry reads what Retry.Encode wrote.
func DecodeRetry(r *wire.Reader) *Retry {
	id := &Retry{Created: r.Int()}
	if copy(id.ID[:], r.Bytes())+copy(id.Digest[:], r.Bytes()) != 2*len(Hash{}) {
		r.Fail()
	}
	return id
}

// History remembers outcomes, so that a repeat is not applied again. A member
// says which of its requests it is done with, which keeps its part small and
// independent of clocks. An application cannot, so its part is trimmed by age.
type History struct {
	sessions map[raftimpl.NodeID]*session
	retries  *btree.BTreeG[*retried] // oldest first
	// horizon is the creation time below which retries have been forgotten.
	horizon int64
}

type session struct {
	boot     Boot
	settled  Sequence
	outcomes map[Sequence]Outcome // of the decided requests from settled up
}

type retried struct {
	Retry
	outcome Outcome
}

func newHistory() History {
	less := func(a, b *retried) bool {
		return cmp.Or(cmp.Compare(a.Created, b.Created), bytes.Compare(a.ID[:], b.ID[:])) < 0
	}
	return History{sessions: map[raftimpl.NodeID]*session{}, retries: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
}

func (h *History) clone() History {
	c := History{sessions: map[raftimpl.NodeID]*session{}, retries: h.retries.Copy(), horizon: h.horizon}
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

// Repeat returns the answer to an application's request if it must not be evaluated.
func (h *History) Repeat(id *Retry) (Outcome, bool) {
	switch first, found := h.retries.Get(&retried{Retry: *id}); {
	case found && first.Digest == id.Digest:
		return first.outcome, true
	case found:
		return Outcome{Err: ErrRetryDiffers}, true
	default:
		return Outcome{Err: ErrRetryTooOld}, id.Created < h.horizon
	}
}

// Retries returns how many of applications' requests are remembered, and when the oldest was created.
func (h *History) Retries() (n int, oldest int64) {
	if first, found := h.retries.Min(); found {
		oldest = first.Created
	}
	return h.retries.Len(), oldest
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

func (h *History) forget(horizon int64) {
	h.horizon = max(h.horizon, horizon)
	for n, oldest := h.Retries(); n > 0 && oldest < h.horizon; n, oldest = h.Retries() {
		h.retries.PopMin()
	}
}
