package mvcc

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func TestExportYieldsTheHistoryAboveItsSafePointOnce(t *testing.T) {
	eachSeed(t, 200, func(t *testing.T, r *rand.Rand) {
		h := randomHistory(r, 40)
		store, memory := newStore(t)
		storeWrites(t, store, FirstGeneration, h.writes)
		storeWrites(t, store, FirstGeneration+1, randomHistory(r, 5).writes)
		span, through := randomSpan(r), between(r, FirstRevision, h.head())
		safePoint := between(r, 0, through)

		want := slices.DeleteFunc(h.during(0, through), func(w Write) bool {
			return !inSpan(span, w.Key) || w.Modified <= safePoint && h.at[safePoint][string(w.Key)].Modified != w.Modified
		})
		slices.SortFunc(want, byKeyNewestFirst)
		export := store.Export(StoredSpan{span, FirstGeneration}, safePoint, through)
		for more := true; more; {
			var chunk wire.Writer
			var err error
			limit := pick(r, 1, 20, 50, 1000)
			more, err = export.Next(&chunk, limit)
			check(t, err)
			var last wire.Writer
			for in := wire.NewReader(chunk); in.More(); want = want[1:] {
				kv := DecodeKeyValue(in)
				last = last[:0]
				kv.Encode(&last)
				if len(want) == 0 {
					t.Fatalf("exported %+v after the end", kv)
				}
				same(t, "exported", kv, want[0].KeyValue)
			}
			if len(chunk)-len(last) >= limit {
				t.Fatalf("a chunk of %d bytes for a limit of %d", len(chunk), limit)
			}
			memory.Discard(engine.Version(between(r, 0, safePoint)))
		}
		same(t, "left out", want, nil)
	})
}

func TestExportNeverPassesAFailureOffAsItsEnd(t *testing.T) {
	store, spy := newSpiedStore(t)
	h := randomHistory(rand.New(rand.NewPCG(1, 0)), 10)
	storeWrites(t, store, FirstGeneration, h.writes)
	export := store.Export(StoredSpan{Generation: FirstGeneration}, 0, h.head())
	spy.historyErr = errInjected
	for range 2 {
		if _, err := export.Next(&wire.Writer{}, 100); !errors.Is(err, errInjected) {
			t.Fatalf("got %v, want the engine's error", err)
		}
	}
}

func TestMeasureAgreesWithTheRunningSums(t *testing.T) {
	eachSeed(t, 60, func(t *testing.T, r *rand.Rand) {
		h := randomHistory(r, 40)
		store, memory := newStore(t)
		storeWrites(t, store, FirstGeneration, h.writes)
		x, compacted := StoredSpan{randomSpan(r), FirstGeneration}, NeverCompacted
		var running Usage
		for through := FirstRevision; through <= h.head(); through++ {
			for _, w := range h.during(through-1, through) {
				if inSpan(x.Span, w.Key) {
					running.Note(&w)
				}
			}
			if r.IntN(5) == 0 {
				compacted = between(r, compacted, through)
				memory.Discard(engine.Version(between(r, 0, max(0, compacted))))
			}
			measured, err := store.Measure(x, compacted, through)
			check(t, err)
			if running.Garbage != 0 && running.Garbage <= compacted {
				same(t, "a compaction at Garbage frees bytes", measured.Bytes < running.Bytes, true)
				running = measured
			}
			same(t, "usage", measured, running)

			var written, freed, dead int64
			for _, w := range h.during(0, through) {
				if inSpan(x.Span, w.Key) {
					if written += w.Size(); w.Modified <= compacted {
						freed += w.Garbage()
					} else {
						dead += w.Garbage()
					}
				}
			}
			same(t, "bytes", measured.Bytes, written-freed)
			same(t, "dead bytes", measured.Dead, dead)
			same(t, "keys", measured.Keys, int64(len(h.at[through].within(x.Span))))
		}
	})
}

func TestMeasureKeysStopsWhenTold(t *testing.T) {
	h := randomHistory(rand.New(rand.NewPCG(1, 0)), 40)
	store, _ := newStore(t)
	storeWrites(t, store, FirstGeneration, h.writes)
	live := h.at[h.head()].within(Span{})
	for limit := 1; limit <= len(live); limit++ {
		seen := 0
		check(t, store.MeasureKeys(StoredSpan{Generation: FirstGeneration}, h.head(), h.head(), func(key []byte, u Usage) bool {
			same(t, "key", key, live[seen].Key)
			same(t, "usage", u, Usage{Bytes: live[seen].Size(), Keys: 1})
			seen++
			return seen < limit
		}))
		same(t, "visits", seen, limit)
	}
}

func TestWritesSurviveEncodingAndNoPrefixOfThemDecodes(t *testing.T) {
	writes := randomHistory(rand.New(rand.NewPCG(1, 0)), 20).writes
	writes[0].Value = Value{size: 7}
	var w wire.Writer
	w.Count(len(writes))
	for i := range writes {
		writes[i].Encode(&w)
	}
	same(t, "decoded", DecodeWrites(wire.NewReader(w)), writes)
	for n := range len(w) {
		r := wire.NewReader(w[:n])
		if DecodeWrites(r); r.Finish() == nil {
			t.Fatalf("%d of %d bytes decoded", n, len(w))
		}
	}
}

// storeInFormat1 stores writes as format 1 did: with no Meta, and with the numbers in front of the plain value.
func storeInFormat1(t *testing.T, e engine.Engine, writes []Write) {
	for _, w := range writes {
		var value wire.Writer
		w.Created.Encode(&value)
		value.Int(w.Version)
		value.Int(int64(w.Lease))
		entry := engine.Entry{Space: engine.Space(FirstGeneration), Key: w.Key, Version: engine.Version(w.Modified), Deleted: w.Deleted()}
		entry.Value = append(value, w.plain()...)
		_, err := e.Write([]engine.Entry{entry})
		expect.Error(t, err, nil)
	}
}

// inlineEngine returns each value with its entry, as Badger does for what format 1 has stored.
type inlineEngine struct{ engine.Engine }

func (e inlineEngine) whole(entry engine.Entry) engine.Entry {
	if entry.NeedsLoad() {
		entry.Value, entry.Ref = expect.Must(e.Load(entry)), engine.Ref{}
	}
	return entry
}

func (e inlineEngine) Get(space engine.Space, key []byte, at engine.Version) (engine.Entry, bool, error) {
	entry, found, err := e.Engine.Get(space, key, at)
	return e.whole(entry), found, err
}

func (e inlineEngine) Scan(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	return e.Engine.Scan(r, at, func(entry engine.Entry) bool { return visit(e.whole(entry)) })
}

func (e inlineEngine) History(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	return e.Engine.History(r, at, func(entry engine.Entry) bool { return visit(e.whole(entry)) })
}

// upgradedStore has a history's older versions in format 1, and the rest as they are stored now.
func upgradedStore(t *testing.T, h *history, upgradedAt Revision) *Store {
	_, memory := newStore(t)
	storeInFormat1(t, memory, h.during(0, upgradedAt))
	store := expect.Must(OpenStore(inlineEngine{memory}))
	storeWrites(t, store, FirstGeneration, h.during(upgradedAt, h.head()))
	return store
}

func TestVersionsThatFormat1StoredAreRead(t *testing.T) {
	eachSeed(t, 10, func(t *testing.T, r *rand.Rand) {
		h := randomHistory(r, 30)
		s := Snapshot{Revision: h.head(), Compacted: NeverCompacted}
		store := upgradedStore(t, h, between(r, 10, h.head()))
		s.Reader = &storeReader{store, store.NewCounter(FirstGeneration, h.head()), h.head(), randomKey(r)}
		for range 100 {
			req := randomRange(r, h.head())
			got, err := s.Range(req)
			want, wantErr := h.answer(req, h.head(), s.Compacted)
			sameError(t, req, err, wantErr)
			sameProto(t, req, got, want)
		}
	})
}

func TestADigestIsTheSameWhateverFormTheValuesHave(t *testing.T) {
	eachSeed(t, 20, func(t *testing.T, r *rand.Rand) {
		h := randomHistory(r, 30)
		compacted := between(r, NeverCompacted, h.head())
		digestOf := func(store *Store) string {
			usage, sum, err := store.Digest(StoredSpan{Generation: FirstGeneration}, compacted, h.head())
			expect.Error(t, err, nil)
			return fmt.Sprint(usage, sum)
		}
		digestWith := func(writes []Write) string {
			store, _ := newStore(t)
			storeWrites(t, store, FirstGeneration, writes)
			return digestOf(store)
		}
		want := digestWith(inForm(PlainValue, h.writes))
		expect.Equal(t, "with all compressed", digestWith(inForm(Compress, h.writes)), want)
		expect.Equal(t, "with some compressed", digestWith(h.writes), want)
		expect.Equal(t, "in format 1", digestOf(upgradedStore(t, h, h.head())), want)
		altered := func(plain []byte) Value { return Compress(bytes.ToUpper(plain)) }
		expect.Equal(t, "other bytes of the same sizes go unnoticed", digestWith(inForm(altered, h.writes)) == want, false)
	})
}

func TestReadsThatNeedNoValueLoadNone(t *testing.T) {
	store, spy := newSpiedStore(t)
	key, all := []byte("k"), []byte{0}
	// The simulated engine leaves out the value of an odd revision.
	storeWrites(t, store, FirstGeneration, []Write{keyspace{}.put(key, []byte("value"), 1, 3)})
	s := Snapshot{Reader: &storeReader{store, store.NewCounter(FirstGeneration, 3), 3, key}, Revision: 3}
	rangeOf := func(req *pb.RangeRequest) func() error {
		return func() error { _, err := s.Range(req); return err }
	}
	run := func(txn *pb.TxnRequest) func() error {
		return func() error {
			_, fetchErr := ReadSetOf(txn).Fetch(s.Reader, 3, 1<<20)
			branches, _, err := s.Evaluate(txn, nil, leaseExists)
			_, respondErr := s.Respond(txn, branches)
			return errors.Join(fetchErr, err, respondErr)
		}
	}
	for name, c := range map[string]struct {
		read  func() error
		loads bool
	}{
		"one key only":   {read: rangeOf(&pb.RangeRequest{Key: key, KeysOnly: true})},
		"all keys only":  {read: rangeOf(&pb.RangeRequest{Key: all, RangeEnd: all, KeysOnly: true})},
		"a count":        {read: rangeOf(&pb.RangeRequest{Key: all, RangeEnd: all, CountOnly: true})},
		"a count of one": {read: rangeOf(&pb.RangeRequest{Key: key, CountOnly: true})},
		"a put":          {read: run(PutTxn(&pb.PutRequest{Key: key, IgnoreLease: true}))},
		"a delete":       {read: run(DeleteTxn(&pb.DeleteRangeRequest{Key: all, RangeEnd: all}))},
		"a compare":      {read: run(&pb.TxnRequest{Compare: []*pb.Compare{{Key: key, Target: pb.Compare_MOD}}})},
		"a stream of keys": {read: func() error {
			_, err := NewRangeStream(&pb.RangeRequest{Key: all, RangeEnd: all, KeysOnly: true}).Next(s)
			return err
		}},
		"a measurement": {read: func() error {
			_, err := store.Measure(StoredSpan{Generation: FirstGeneration}, NeverCompacted, 3)
			return err
		}},
		"a range":            {rangeOf(&pb.RangeRequest{Key: key}), true},
		"a put with prev_kv": {run(PutTxn(&pb.PutRequest{Key: key, PrevKv: true})), true},
	} {
		spy.loaded = 0
		expect.Error(t, c.read(), nil)
		expect.Equal(t, name+" loads a value", spy.loaded > 0, c.loads)
	}
}

func TestABatchTurnsEachFallingRunOfAKeyAround(t *testing.T) {
	for given, want := range map[string]string{
		"a2":                "a2",
		"a2 a3 a4":          "a2 a3 a4",
		"a4 a3 a2 b9 b8 c7": "a2 a3 a4 b8 b9 c7",
		"c4 b3 a2":          "c4 b3 a2",
		"a5 a4 a7 a6":       "a4 a5 a6 a7",
	} {
		var writes []Write
		for word := range strings.FieldsSeq(given) {
			writes = append(writes, keyspace{}.put([]byte(word[:1]), []byte(word), 0, Revision(word[1]-'0')))
		}
		store, spy := newSpiedStore(t)
		spy.written = nil
		storeWrites(t, store, FirstGeneration, writes)
		var got []string
		for _, e := range spy.written {
			expect.Equal(t, "the value of an entry", string(e.Value), fmt.Sprintf("%s%d", e.Key, e.Version))
			got = append(got, string(e.Value))
		}
		expect.Equal(t, "the order of "+given, strings.Join(got, " "), want)
	}
}
