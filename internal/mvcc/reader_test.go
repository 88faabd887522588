package mvcc

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestTailDropsOnlyWhatItIsTold(t *testing.T) {
	eachSeed(t, 40, func(t *testing.T, r *rand.Rand) {
		h := randomHistory(r, 40)
		tail, model := h.tailAbove(0), slices.SortedFunc(slices.Values(h.writes), byKeyNewestFirst)
		for range 6 {
			old, oldModel := tail.Clone(), slices.Clone(model)
			span, through := randomSpan(r), between(r, 0, h.head())
			tail.Drop(span, through)
			model = slices.DeleteFunc(model, func(w Write) bool { return inSpan(span, w.Key) && w.Modified <= through })
			checkTail(t, tail, model)
			checkTail(t, old, oldModel)
		}
	})
}

func checkTail(t *testing.T, tail *Tail, want []Write) {
	var got []Write
	var memory int64
	for w := range tail.Writes(Span{}) {
		got, memory = append(got, *w), memory+w.Memory()
	}
	same(t, "writes", got, want)
	same(t, "memory", tail.Memory(), memory)
}

func TestOverlayReadsEveryRevisionWhereverTheBaseLags(t *testing.T) {
	eachSeed(t, 60, func(t *testing.T, r *rand.Rand) {
		h := randomHistory(r, 30)
		reader := h.reader(t, r)
		for at := FirstRevision; at <= h.head(); at++ {
			key := randomKey(r)
			kv, found, err := reader.Get(key, at, WithValues)
			check(t, err)
			wanted, exists := h.at[at][string(key)]
			same(t, "found", found, exists)
			same(t, "Get", kv, wanted)

			span := randomSpan(r)
			want := h.at[at].within(span)
			keys, err := count(reader, span, at)
			check(t, err)
			same(t, "count", keys, int64(len(want)))

			limit, detail := 1+r.IntN(len(want)+1), pick(r, WithValues, WithoutValues)
			var got []KeyValue
			check(t, reader.Scan(span, at, detail, func(kv KeyValue) bool {
				got = append(got, kv)
				return len(got) < limit
			}))
			if want = want[:min(limit, len(want))]; detail == WithoutValues {
				got, want = sizesOnly(got), sizesOnly(want)
			}
			same(t, "Scan", got, want)
		}
	})
}

func sizesOnly(kvs []KeyValue) []KeyValue {
	for i := range kvs {
		kvs[i].Value = kvs[i].Value.LeftOut()
	}
	return kvs
}
