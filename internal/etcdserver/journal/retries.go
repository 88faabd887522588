package journal

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// maxForgotten bounds the spans of time in a Retries. Beyond it the earliest are joined.
const maxForgotten = 256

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

// Retries remembers the outcomes of requests that applications have named, and
// forgets them by age. An ID that may have been forgotten must be refused for
// good, whatever any clock says later. So it keeps the spans of creation times
// that it has forgotten, and not one horizon, which a clock that had once been a
// year ahead would leave there.
type RetryTable struct {
	known *btree.BTreeG[*retried] // oldest first
	// forgotten are in order, and more than a DedupWindow apart. The slice is replaced, never changed.
	forgotten []ForgetRetries
}

type retried struct {
	Retry
	outcome Outcome
}

func newRetryTable() RetryTable {
	less := func(a, b *retried) bool {
		return cmp.Or(cmp.Compare(a.Created, b.Created), bytes.Compare(a.ID[:], b.ID[:])) < 0
	}
	return RetryTable{known: btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
}

func (rs *RetryTable) clone() RetryTable { return RetryTable{rs.known.Copy(), rs.forgotten} }

// Len is how many requests are remembered.
func (rs *RetryTable) Len() int { return rs.known.Len() }

// Lookup returns the answer to an application's request if it must not be evaluated.
func (rs *RetryTable) Lookup(id *Retry) (Outcome, bool) {
	switch first, found := rs.known.Get(&retried{Retry: *id}); {
	case found && first.Digest == id.Digest:
		return first.outcome, true
	case found:
		return Outcome{Err: ErrRetryDiffers}, true
	default:
		next, _ := slices.BinarySearchFunc(rs.forgotten, id.Created, func(f ForgetRetries, t int64) int { return cmp.Compare(f.Until-1, t) })
		return Outcome{Err: ErrRetryTooOld}, next < len(rs.forgotten) && rs.forgotten[next].From <= id.Created
	}
}

// firstFrom returns the earliest request that was created at a time or later, or nil.
func (rs *RetryTable) firstFrom(created int64) (first *retried) {
	rs.known.Ascend(&retried{Retry: Retry{Created: created}}, func(r *retried) bool {
		first = r
		return false
	})
	return first
}

// OldestCreated returns the creation time of the oldest request that is remembered.
func (rs *RetryTable) OldestCreated() (created int64, found bool) {
	if first := rs.firstFrom(0); first != nil {
		return first.Created, true
	}
	return 0, false
}

// FirstSpan returns the narrowest ForgetRetries of the earliest requests that were created
// in [from, until). It ends at a long gap, which may be where a clock was set.
func (rs *RetryTable) FirstSpan(from, until int64) (run ForgetRetries, found bool) {
	rs.known.Ascend(&retried{Retry: Retry{Created: from}}, func(r *retried) bool {
		if r.Created >= until || found && r.Created-run.Until > DedupWindow.Milliseconds() {
			return false
		}
		if run.Until = r.Created + 1; !found {
			run.From, found = r.Created, true
		}
		return true
	})
	return run, found
}

// ForgetRetries drops the requests that were created in [From, Until), in Unix milliseconds.
// Under wire.Format1, From must be zero.
type ForgetRetries struct{ From, Until int64 }

func (e ForgetRetries) apply(s *State) {
	rs := &s.Retries
	for r := rs.firstFrom(e.From); r != nil && r.Created < e.Until; r = rs.firstFrom(e.From) {
		rs.known.Delete(r)
	}
	if e.Until <= e.From {
		return
	}
	all := append(slices.Clone(rs.forgotten), e)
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
		joined[1].From, joined = joined[0].From, joined[1:]
	}
	rs.forgotten = joined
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
