package local

import (
	"math/rand/v2"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
)

func TestListedGarbageGivesTheUsageThatMeasuringDoes(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	store, err := mvcc.OpenStore(simengine.New(1 << 20))
	if err != nil {
		t.Fatal(err)
	}
	var (
		list               garbageList
		usage              mvcc.Usage
		compacted, through = mvcc.FirstRevision, mvcc.FirstRevision
		sizes              = map[byte]int64{}
		outcomes           = map[bool]int{}
	)
	for range 300 {
		if r.IntN(8) == 0 {
			list = garbageList{} // as after a restart
		}
		writes := make([]mvcc.Write, []int{0, 1, 5, 30, 30, 700}[r.IntN(6)])
		versions := mvcc.NewBatch(len(writes))
		for i := range writes {
			key, w := byte(r.IntN(40)), &writes[i]
			w.Key, w.Modified, w.ReplacedSize = []byte{key}, through+1+mvcc.Revision(i), sizes[key]
			if sizes[key] = 0; w.ReplacedSize == 0 || r.IntN(4) > 0 {
				w.Value, w.Version = mvcc.PlainValue(make([]byte, r.IntN(9))), 1+min(w.ReplacedSize, 1)
				sizes[key] = w.Size()
			}
			usage.Note(w)
			versions.Add(mvcc.FirstGeneration, &w.KeyValue)
		}
		if err := store.Write(versions); err != nil {
			t.Fatal(err)
		}
		list.note(writes, through, through+mvcc.Revision(len(writes)))
		through += mvcc.Revision(len(writes))
		// Where the list begins is the edge of what it knows.
		points := []mvcc.Revision{compacted + mvcc.Revision(r.Int64N(int64(through-compacted)+1)), compacted, list.from - 2, list.from - 1, through}
		if compacted = max(compacted, points[r.IntN(len(points))]); usage.Garbage == 0 || usage.Garbage > compacted {
			continue
		}
		got, known := list.compact(usage, compacted)
		if usage, err = store.Measure(mvcc.StoredSpan{Generation: mvcc.FirstGeneration}, compacted, through); err != nil {
			t.Fatal(err)
		}
		if outcomes[known]++; known && got != usage {
			t.Fatalf("compacting at %d of %d: the list gives %+v, and measuring %+v", compacted, through, got, usage)
		}
		if !known && compacted == through {
			t.Fatalf("compacting at the latest revision, %d, needed measuring", through)
		}
	}
	if outcomes[true] < 10 || outcomes[false] == 0 {
		t.Fatalf("the list sufficed %d times, and fell short %d", outcomes[true], outcomes[false])
	}
}
