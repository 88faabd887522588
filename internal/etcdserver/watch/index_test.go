package watch

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func randomKey(random *rand.Rand) []byte {
	key := make([]byte, 1+random.IntN(4))
	for i := range key {
		key[i] = "\x00ab\xff"[random.IntN(4)]
	}
	return key
}

// prefixEnd is the range_end that clients send for a prefix.
func prefixEnd(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] < 0xff {
			return append(bytes.Clone(prefix[:i]), prefix[i]+1)
		}
	}
	return noEnd
}

func TestIndexMatchesBruteForce(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var x index
		var subs []*subscription
		for step := 0; step < 400 || len(subs) > 0; step++ {
			if len(subs) > 0 && (step >= 400 || random.IntN(3) == 0) {
				i := random.IntN(len(subs))
				x.remove(subs[i])
				x.remove(subs[i])
				subs = slices.Delete(subs, i, i+1)
			} else {
				key := randomKey(random)
				if !isPrefix(mvcc.SpanOf(key, prefixEnd(key))) {
					t.Fatalf("prefix %q is not recognised", key)
				}
				end := [][]byte{nil, prefixEnd(key), randomKey(random), noEnd}[random.IntN(4)]
				if span := mvcc.SpanOf(key, end); !span.Empty() {
					subs = append(subs, &subscription{watcher: &watcher{span: span}})
					x.add(subs[len(subs)-1])
				}
			}
			checkCompressed(t, &x.prefixes)
			for range 5 {
				checkMatches(t, &x, subs, randomKey(random))
			}
		}
		if len(x.all)+len(x.keys)+len(x.prefixes.children) > 0 || x.ranges != nil {
			t.Fatalf("seed %d: an emptied index holds %+v", seed, x)
		}
	}
}

func checkMatches(t *testing.T, x *index, subs []*subscription, key []byte) {
	t.Helper()
	visits := map[*subscription]int{}
	x.match(key, func(sub *subscription) { visits[sub]++ })
	for _, sub := range subs {
		if n := visits[sub]; n > 1 || sub.watcher.span.Contains(key) != (n == 1) {
			t.Fatalf("key %q matched span %q %d times", key, sub.watcher.span, n)
		}
		delete(visits, sub)
	}
	if len(visits) > 0 {
		t.Fatalf("key %q matched a removed watcher", key)
	}
}

func checkCompressed(t *testing.T, node *trie) {
	for _, child := range node.children {
		if len(child.entries) == 0 && len(child.children) < 2 {
			t.Fatalf("trie node %q has no reason to exist", child.label)
		}
		checkCompressed(t, child)
	}
}

func depth(n *interval) int {
	if n == nil {
		return 0
	}
	return 1 + max(depth(n.left), depth(n.right))
}

func TestEqualRangesKeepTheTreeShallow(t *testing.T) {
	var x index
	for range 10_000 {
		x.add(&subscription{watcher: &watcher{span: mvcc.Span{Start: a, End: c}}})
	}
	if d := depth(x.ranges); d == 0 || d > 100 {
		t.Errorf("depth %d", d)
	}
}
