package journal

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// DedupWindow is how long after its creation time an application's request can be
// repeated and get its first outcome.
const DedupWindow = 60 * time.Second

// MaxClockSkew is how far an application's clock may be ahead of the leader's.
const MaxClockSkew = 15 * time.Second

// maxForgotten bounds the spans of time in a RetryTable. Beyond it the earliest two are
// joined.
const maxForgotten = 256

// Hash is the first half of a SHA-256.
type Hash [16]byte

// Retry is the ID that an application gave to a request, so that it can safely send the
// request again, to any member.
type Retry struct {
	// Created is when the request was first made, by the application's clock, in Unix
	// milliseconds.
	Created int64
	// ID is the hash of the application's client ID and request ID.
	ID Hash
	// Digest is the hash of the request. A repeat with another digest is refused, or else a
	// caller could use somebody else's ID to see the results of their request.
	Digest Hash
}

// Encode appends the ID to w.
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

// RetryTable remembers the outcomes of the requests that carry an application's own ID,
// and forgets them by age.
//
// An ID that may have been forgotten must be refused for good, whatever any clock says
// later, or its request could be applied twice. So the table keeps the spans of creation
// times that it has forgotten. A single cut-off time would not do: a clock that had once
// been a year ahead would leave it there, and all IDs would be refused for a year.
type RetryTable struct {
	known *btree.BTreeG[*retryOutcome] // oldest first
	// forgotten are the spans, in order and more than a DedupWindow apart. Clones share the
	// slice, so it is replaced and never changed in place.
	forgotten []ForgetRetries
}

type retryOutcome struct {
	Retry
	outcome Outcome
}

func newRetryTable() RetryTable {
	less := func(a, b *retryOutcome) bool {
		return cmp.Or(cmp.Compare(a.Created, b.Created), bytes.Compare(a.ID[:], b.ID[:])) < 0
	}
	return RetryTable{known: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
}

func (table *RetryTable) clone() RetryTable { return RetryTable{table.known.Copy(), table.forgotten} }

// Len returns how many requests are remembered.
func (table *RetryTable) Len() int { return table.known.Len() }

// Lookup returns the outcome of a request that must not be evaluated: its first outcome
// if it is a repeat, or a refusal if its ID was used for another request or may have
// been forgotten. It returns false for a new request.
func (table *RetryTable) Lookup(id *Retry) (Outcome, bool) {
	switch first, found := table.known.Get(&retryOutcome{Retry: *id}); {
	case found && first.Digest == id.Digest:
		return first.outcome, true
	case found:
		return Outcome{Err: ErrRetryDiffers}, true
	default:
		next, _ := slices.BinarySearchFunc(table.forgotten, id.Created, func(f ForgetRetries, t int64) int { return cmp.Compare(f.Until-1, t) })
		return Outcome{Err: ErrRetryTooOld}, next < len(table.forgotten) && table.forgotten[next].From <= id.Created
	}
}

// firstFrom returns the earliest request that was created at a time or later, or nil.
func (table *RetryTable) firstFrom(created int64) (first *retryOutcome) {
	table.known.Ascend(&retryOutcome{Retry: Retry{Created: created}}, func(r *retryOutcome) bool {
		first = r
		return false
	})
	return first
}

// OldestCreated returns the creation time of the oldest request that is remembered.
func (table *RetryTable) OldestCreated() (created int64, found bool) {
	if first := table.firstFrom(0); first != nil {
		return first.Created, true
	}
	return 0, false
}

// FirstSpan returns the narrowest span that covers the earliest requests created in
// [from, until). The span ends before any gap longer than DedupWindow. A clock may have
// jumped over such a gap, and its times must stay usable in case the clock is set back.
func (table *RetryTable) FirstSpan(from, until int64) (span ForgetRetries, found bool) {
	table.known.Ascend(&retryOutcome{Retry: Retry{Created: from}}, func(r *retryOutcome) bool {
		if r.Created >= until || found && r.Created-span.Until > DedupWindow.Milliseconds() {
			return false
		}
		if !found {
			span.From = r.Created
			found = true
		}
		span.Until = r.Created + 1
		return true
	})
	return span, found
}

// ForgetRetries drops the requests that were created in [From, Until), in Unix milliseconds.
// Under wire.Format1, From must be zero.
type ForgetRetries struct{ From, Until int64 }

func (e ForgetRetries) apply(s *State) {
	table := &s.Retries
	for r := table.firstFrom(e.From); r != nil && r.Created < e.Until; r = table.firstFrom(e.From) {
		table.known.Delete(r)
	}
	if e.Until <= e.From {
		return
	}
	// Add the span, and join those that overlap or lie within a DedupWindow of each other.
	all := append(slices.Clone(table.forgotten), e)
	slices.SortFunc(all, func(a, b ForgetRetries) int { return cmp.Compare(a.From, b.From) })
	joined := all[:1]
	for _, f := range all[1:] {
		if last := &joined[len(joined)-1]; f.From-last.Until <= DedupWindow.Milliseconds() {
			last.Until = max(last.Until, f.Until)
		} else {
			joined = append(joined, f)
		}
	}
	if len(joined) > maxForgotten {
		joined[1].From = joined[0].From
		joined = joined[1:]
	}
	table.forgotten = joined
}

func (e ForgetRetries) encode(w *wire.Writer) {
	if e.From == 0 {
		w.Byte(effectForget)
	} else {
		w.Byte(effectForgetSpan)
		w.Int(e.From)
	}
	w.Int(e.Until)
}
