package mvcc

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
)

func TestTailsThatShareABloomFilterFindTheirOwnWrites(t *testing.T) {
	type copied struct {
		tail   *Tail
		newest map[string]Revision
	}
	keyOf := func(n int) []byte { return fmt.Appendf(nil, "%04d", n) }
	eachSeed(t, 10, func(t *testing.T, r *rand.Rand) {
		const keys = 2000
		copies := []copied{{NewTail(), map[string]Revision{}}}
		for rev := FirstRevision; rev < 6000; rev++ {
			switch c := pick(r, copies...); r.IntN(1000) {
			case 0:
				clone := copied{c.tail.Clone(), map[string]Revision{}}
				maps.Copy(clone.newest, c.newest)
				copies = append(copies, clone)
			case 1, 2:
				span, through := Span{Start: keyOf(r.IntN(keys / 2))}, between(r, rev/2, rev)
				c.tail.Drop(span, through)
				maps.DeleteFunc(c.newest, func(key string, at Revision) bool { return span.Contains([]byte(key)) && at <= through })
			default:
				key := keyOf(r.IntN(keys))
				c.tail.Add(&Write{KeyValue: KeyValue{Key: key, Modified: rev}})
				c.newest[string(key)] = rev
			}
		}
		for _, c := range copies {
			for n := range keys {
				var got Revision
				if w := c.tail.get(keyOf(n), maxRevision); w != nil {
					got = w.Modified
				}
				same(t, "the newest write to "+string(keyOf(n)), got, c.newest[string(keyOf(n))])
			}
		}
	})
}

func TestATailsBloomFilterStopsMostAbsentKeysHoweverManyHaveLeft(t *testing.T) {
	const held, looks = 1000, 10_000
	tail := NewTail()
	for rev := Revision(1); rev <= 100*held; rev++ {
		if tail.Add(&Write{KeyValue: KeyValue{Key: fmt.Append(nil, rev), Modified: rev}}); rev%100 == 0 {
			tail.Drop(Span{}, rev-held)
		}
	}
	passed := 0
	for n := range looks {
		if tail.filter.mayHave(fmt.Append(nil, "absent", n)) {
			passed++
		}
	}
	if passed > looks/20 {
		t.Errorf("%d of %d absent keys passed", passed, looks)
	}
}
