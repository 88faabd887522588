package mvcc

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// probes has a key in every stretch that the bounds of random spans can mark off.
var probes = func() [][]byte {
	keys := [][]byte{{}}
	for _, key := range universe {
		keys = append(keys, key, successor(key))
	}
	return slices.CompactFunc(keys, slices.Equal)
}()

func TestSpansActAsSetsOfKeys(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 3000 {
		a, b, pivot := randomSpan(r), randomSpan(r), randomKey(r)
		beyond, hasBeyond := a.Beyond(b)
		keys, shared, covers := 0, false, true
		for _, key := range probes {
			inA, inB := inSpan(a, key), inSpan(b, key)
			if inA {
				keys++
			}
			shared, covers = shared || inA && inB, covers && (inA || !inB)
			switch {
			case a.Contains(key) != inA:
				t.Fatalf("%q.Contains(%q) is wrong", a, key)
			case inSpan(a.Intersect(b), key) != (inA && inB):
				t.Fatalf("%q.Intersect(%q) is wrong about %q", a, b, key)
			case inSpan(a, pivot) && inSpan(a.After(pivot), key) != (inA && string(key) > string(pivot)):
				t.Fatalf("%q.After(%q) is wrong about %q", a, pivot, key)
			case a.Overlaps(b) && (hasBeyond && inSpan(beyond, key)) != (inA && !inB && string(key) >= string(b.Start)):
				t.Fatalf("%q.Beyond(%q) is wrong about %q", a, b, key)
			}
		}
		got := [4]bool{a.Empty(), a.Single(), a.Overlaps(b), a.covers(b)}
		if want := [4]bool{keys == 0, keys == 1, shared, covers}; got != want {
			t.Fatalf("%q and %q: empty, single, overlaps, covers = %v, want %v", a, b, got, want)
		}
	}
}

func TestSpanOfReadsRangeEndAsEtcdDoes(t *testing.T) {
	buffer := []byte("ab")
	key := buffer[:1]
	same(t, "no end", SpanOf(key, nil), Span{key, []byte("a\x00")})
	same(t, "the bytes after the key", string(buffer), "ab")
	same(t, "a zero byte", SpanOf(key, []byte{0}), Span{Start: key})
	same(t, "two zero bytes", SpanOf(key, []byte{0, 0}).Empty(), true)
}

func TestSpanMapTilesTheKeys(t *testing.T) {
	eachSeed(t, 40, func(t *testing.T, r *rand.Rand) {
		m, model := NewSpanMap(0), make([]int, len(probes))
		for step := 1; step < 40; step++ {
			old, oldModel := m.Clone(), slices.Clone(model)
			span, whole := randomSpan(r), r.IntN(2) == 0
			if whole {
				m.Set(span, step)
			} else {
				for part := range m.Within(span) {
					m.Set(part, step)
				}
			}
			for i, key := range probes {
				if inSpan(span, key) {
					model[i] = step
				}
			}
			if tile, _ := m.At(span.Start); whole && !span.Empty() {
				same(t, "the span that was set", tile, span)
			}
			checkSpanMap(t, m, model, randomSpan(r))
			checkSpanMap(t, old, oldModel, Span{})
		}
	})
}

func checkSpanMap(t *testing.T, m SpanMap[int], model []int, span Span) {
	var got, want []int
	parts := 0
	for part, value := range m.Within(span) {
		parts++
		for _, key := range probes {
			if inSpan(part, key) {
				got = append(got, value)
			}
		}
	}
	for i, key := range probes {
		if tile, value := m.At(key); value != model[i] || !inSpan(tile, key) {
			t.Fatalf("At(%q) = %q, %d, want %d", key, tile, value, model[i])
		}
		if inSpan(span, key) {
			want = append(want, model[i])
		}
	}
	same(t, "Within", got, want)
	if span.Equal(Span{}) {
		same(t, "Len", m.Len(), parts)
	}
}
