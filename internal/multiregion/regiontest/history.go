// Package regiontest has what the tests of multiregion's packages share: short
// ways to write spans and descriptors, a history of writes to compare reads with,
// and simulated nodes. Only tests import it.
package regiontest

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Span returns [start, end). An empty string means no bound.
func Span(start, end string) (s mvcc.Span) {
	if start != "" {
		s.Start = []byte(start)
	}
	if end != "" {
		s.End = []byte(end)
	}
	return s
}

// Region returns a descriptor at ConfVer 1, whose voters all have the serial 1.
func Region(id multiregion.RegionID, start, end string, version uint64, voters ...raftimpl.NodeID) *multiregion.Descriptor {
	d := multiregion.FirstDescriptor(voters)
	d.ID, d.Span, d.Epoch.Version = id, Span(start, end), version
	return d
}

// Through returns the watermark of a span that has reached a revision and was never compacted.
func Through(rev mvcc.Revision) multiregion.Watermark {
	return multiregion.Watermark{Through: rev, Compacted: mvcc.NeverCompacted}
}

// History is a series of writes, one to a revision, from revision 2 on. The zero value has none.
type History struct{ writes []mvcc.Write }

// NewHistory makes one write for each word of a script. "a=1" is a put, and "-a" a deletion.
func NewHistory(script string) *History {
	h := &History{}
	for word := range strings.FieldsSeq(script) {
		if key, deleted := strings.CutPrefix(word, "-"); deleted {
			h.Delete(key)
		} else {
			key, value, _ := strings.Cut(word, "=")
			h.Put(key, value)
		}
	}
	return h
}

// Revision is that of the last write.
func (h *History) Revision() mvcc.Revision { return mvcc.FirstRevision + mvcc.Revision(len(h.writes)) }

// Put writes a key at the next revision.
func (h *History) Put(key, value string) *mvcc.Write {
	rev := h.Revision() + 1
	w := mvcc.Write{KeyValue: mvcc.KeyValue{Key: []byte(key), Value: mvcc.PlainValue([]byte(value)), Created: rev, Modified: rev, Version: 1}}
	if old, found := h.keysAt(h.Revision())[key]; found {
		w.Created, w.Version, w.ReplacedSize = old.Created, old.Version+1, old.Size()
	}
	h.writes = append(h.writes, w)
	return &w
}

// Delete deletes a key, which must exist, at the next revision.
func (h *History) Delete(key string) {
	old := h.keysAt(h.Revision())[key]
	h.writes = append(h.writes, mvcc.Deletion([]byte(key), old.Size(), 0, h.Revision()+1))
}

func (h *History) keysAt(rev mvcc.Revision) map[string]mvcc.KeyValue {
	keys := map[string]mvcc.KeyValue{}
	for _, w := range h.writes[:rev-mvcc.FirstRevision] {
		keys[string(w.Key)] = w.KeyValue
		if w.Deleted() {
			delete(keys, string(w.Key))
		}
	}
	return keys
}

// Writes returns the writes to a span in (after, through], in the order of a batch.
func (h *History) Writes(span mvcc.Span, after, through mvcc.Revision) []mvcc.Write {
	writes := slices.Clone(h.writes[after-mvcc.FirstRevision : through-mvcc.FirstRevision])
	writes = slices.DeleteFunc(writes, func(w mvcc.Write) bool { return !span.Contains(w.Key) })
	slices.SortStableFunc(writes, func(a, b mvcc.Write) int { return bytes.Compare(a.Key, b.Key) })
	return writes
}

// AddTo adds the writes above a revision to a tail.
func (h *History) AddTo(tail *mvcc.Tail, after mvcc.Revision) {
	for _, w := range h.writes[after-mvcc.FirstRevision:] {
		tail.Add(&w)
	}
}

// At returns the keys of a span at a revision, in the form "a=1 b=2".
func (h *History) At(span mvcc.Span, rev mvcc.Revision) string {
	keys := h.keysAt(rev)
	var words []string
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if span.Contains([]byte(key)) {
			words = append(words, key+"="+string(expect.Must(keys[key].Value.Bytes())))
		}
	}
	return strings.Join(words, " ")
}

// Listing gathers what a scan visits, in the form of History.At.
type Listing []string

// Visit adds a key, and asks for more.
func (l *Listing) Visit(kv mvcc.KeyValue) bool {
	*l = append(*l, string(kv.Key)+"="+string(expect.Must(kv.Value.Bytes())))
	return true
}

func (l Listing) String() string { return strings.Join(l, " ") }
