package engine

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
)

// Subject is an engine under test, with the things that the interface lacks.
type Subject struct {
	Engine
	// Reopen closes the engine, and Crash loses any of its unflushed writes. Both return it opened again.
	Reopen, Crash func() Engine
	// Compact drops records, and Collect frees values.
	Compact, Collect func()
}

func TestBadgerMatchesModel(t *testing.T) {
	expect.EachSeed(t, 3, func(t *testing.T, seed uint64) {
		var b *Badger
		start := func(dir string) Engine {
			b = spreadAt(open(t, dir), 300<<(seed%3), seed)
			return b
		}
		restart := func(dir string) Engine {
			check(t, b.Close())
			return start(dir)
		}
		tr := newTrial(t, seed, &Subject{
			Engine:  start(t.TempDir()),
			Reopen:  func() Engine { return restart(b.dir) },
			Crash:   func() Engine { return restart(afterKill(t, b)) },
			Compact: func() { compact(t, b) },
			Collect: func() { collectAll(t, b) },
		})
		tr.run()
		if len(b.writer.spread) == 0 {
			t.Error("no key has a segment")
		}
		tr.deleteAll()
		expectNothingStored(t, b)
	})
}

// expectNothingStored is for an engine whose every version has been given up.
func expectNothingStored(t *testing.T, b *Badger) {
	t.Helper()
	collectAll(t, b)
	compact(t, b)
	collectAll(t, b)
	expect.Equal(t, "bytes of values", b.values.Size(), 0)
	expect.Equal(t, "keys that count as spread", len(b.writer.spread), 0)
	for key, bytes := range storedBytes(t, b) {
		t.Errorf("%d bytes are left under %.40q", bytes, key)
	}
}

// storedBytes adds up, as the writer does, the records of each Badger key but the markers and the padding.
func storedBytes(t *testing.T, b *Badger) map[string]int {
	t.Helper()
	sizes := map[string]int{}
	c := newCursor(b.db, nil)
	defer c.close()
	for c.seek([]byte{tagData}); c.valid && c.key[0] != tagMarker; c.nextKey() {
		for ok := !bytes.Equal(c.key, paddingKey); ok; ok = c.older() {
			sizes[string(c.key)] += len(c.key) + len(c.record.body) + recordOverhead
		}
	}
	check(t, c.err)
	return sizes
}

func checkAgainstModel(t *testing.T, seed uint64, s *Subject) { newTrial(t, seed, s).run() }

// trial drives an engine and its model. Odd spaces are unversioned.
type trial struct {
	*Subject
	t       *testing.T
	random  *rand.Rand
	noise   []byte
	keys    [][]byte
	spaces  []model
	erased  []Range
	next    Version
	discard Version
	ticket  Ticket
	// log has the writes that a crash may lose, and that are replayed after one. It starts after each Discard and Erase.
	log [][]Entry
	// beforeLog is the ticket that must be flushed for the log to be enough.
	beforeLog Ticket
}

func newTrial(t *testing.T, seed uint64, s *Subject) *trial {
	tr := &trial{
		Subject: s, t: t, random: rand.New(rand.NewPCG(seed, 1)), noise: noise(int(seed), 4<<20),
		spaces: []model{{}, {}, {}}, erased: make([]Range, 3), next: 1,
	}
	long := bytes.Repeat([]byte("k"), maxPlainKey)
	for _, key := range []string{"\x00", "a", "a\x00", "a\xff", "ab", "b", "k", "l", "\xff", "\xff\xff"} {
		tr.keys = append(tr.keys, []byte(key))
	}
	for _, tail := range []string{"", "\x00", "a", "aa", "b", "\xff", string(tr.noise[:valueThreshold])} {
		tr.keys = append(tr.keys, slices.Concat(long, []byte(tail)))
	}
	tr.keys = append(tr.keys, long[1:], slices.Concat(long[1:], []byte("l")), slices.Concat(long[1:], []byte("lz")))
	return tr
}

func (tr *trial) run() {
	const steps = 200
	for step := range steps {
		switch n := tr.random.IntN(100); {
		case n < 38:
			tr.write()
		case n < 52:
			tr.writeHistory()
		case n < 60:
			tr.discard += Version(tr.random.Uint64N(uint64(tr.next - tr.discard)))
			tr.Discard(tr.discard)
			tr.cutLog()
		case n < 62:
			tr.Engine = tr.Reopen()
		case n < 64:
			tr.crash()
		case n < 66:
			tr.Compact()
		case n < 71:
			tr.Collect()
		case n < 74 && step > steps/2:
			tr.erase()
		default:
			tr.read()
		}
	}
	tr.Collect()
	tr.Compact()
	for range 10 {
		tr.read()
	}
}

func (tr *trial) key() []byte {
	if tr.random.IntN(2) == 0 {
		return tr.keys[tr.random.IntN(3)]
	}
	return tr.keys[tr.random.IntN(len(tr.keys))]
}

func (tr *trial) value() []byte {
	size := tr.random.IntN(40)
	if tr.random.IntN(3) == 0 {
		size += minFiledBytes - 20
	}
	if tr.random.IntN(30) == 0 {
		size = []int{maxBodyBytes - maxRefBytes, maxBodyBytes, maxBodyBytes + 1, 3 << 19, 3<<20 + 1}[tr.random.IntN(5)]
	}
	return tr.noise[tr.random.IntN(1000):][:size]
}

func (tr *trial) isErased(space Space, key []byte) bool {
	return tr.erased[space].End != nil && tr.erased[space].contains(key)
}

// write sometimes sends versions newest first, as a snapshot does, or twice, as a replay does.
func (tr *trial) write() {
	var entries []Entry
	for range tr.random.IntN(12) {
		entries = append(entries, tr.entry(Space(tr.random.IntN(len(tr.spaces))), tr.key(), tr.random.IntN(4) == 0))
	}
	if tr.random.IntN(4) == 0 {
		slices.Reverse(entries)
	}
	if tr.random.IntN(8) == 0 {
		entries = append(entries, entries...)
	}
	tr.send(entries)
}

// writeHistory gives one key many versions, in rising runs. The runs come in falling order half the time, as a snapshot's do.
func (tr *trial) writeHistory() {
	space, key := Space(2*tr.random.IntN(2)), tr.key()
	versions := 60
	if len(key) > 100 {
		versions = 6
	}
	var entries []Entry
	for range 1 + tr.random.IntN(versions) {
		e := tr.entry(space, key, tr.random.IntN(4) == 0)
		e.Value = e.Value[:min(len(e.Value), 2*minFiledBytes)]
		entries = append(entries, e)
	}
	runs := slices.Collect(slices.Chunk(entries, 1+tr.random.IntN(versions/3)))
	if tr.random.IntN(2) == 0 {
		slices.Reverse(runs)
	}
	for _, run := range runs {
		tr.send(run)
	}
}

func (tr *trial) entry(space Space, key []byte, deleted bool) Entry {
	e := Entry{Space: space, Key: key, Deleted: deleted}
	if !deleted {
		e.Meta, e.Value = tr.noise[tr.random.IntN(1000):][:[]int{0, 1, 12, maxMetaBytes}[tr.random.IntN(4)]], tr.value()
	}
	if space%2 == 0 {
		e.Version = tr.next
		tr.next++
	}
	return e
}

// crash loses some writes. The replay then repeats those and some that were flushed.
func (tr *trial) crash() {
	flushed, err := tr.Flushed()
	check(tr.t, err)
	if flushed < tr.beforeLog || tr.random.IntN(2) == 0 {
		check(tr.t, tr.Flush())
	}
	tr.writeHistory()
	tr.Engine = tr.Crash()
	tr.ticket, err = tr.Flushed()
	check(tr.t, err)
	for _, entries := range tr.log {
		if tr.random.IntN(len(tr.log)) == 0 {
			tr.Collect()
		}
		// A write that finds all its versions there may take no new ticket.
		ticket := write(tr.t, tr, entries...)
		if ticket < tr.ticket {
			tr.t.Fatalf("in a replay, ticket %d follows %d", ticket, tr.ticket)
		}
		tr.ticket = ticket
	}
}

func (tr *trial) cutLog() { tr.log, tr.beforeLog = nil, write(tr.t, tr) }

// deleteAll gives up every version.
func (tr *trial) deleteAll() {
	for space := range tr.spaces {
		for _, key := range tr.keys {
			tr.send([]Entry{tr.entry(Space(space), key, true)})
		}
	}
	tr.Discard(tr.next)
}

// send writes the entries that are not in an erased range.
func (tr *trial) send(entries []Entry) {
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return tr.isErased(e.Space, e.Key) })
	for _, e := range entries {
		tr.spaces[e.Space].put(e)
	}
	tr.log = append(tr.log, entries)
	ticket := write(tr.t, tr, entries...)
	if ticket < tr.ticket || ticket == tr.ticket && len(entries) > 0 {
		tr.t.Fatalf("ticket %d follows %d", ticket, tr.ticket)
	}
	tr.ticket = ticket
}

func (tr *trial) bounds() Range {
	r := Range{Space: Space(tr.random.IntN(len(tr.spaces)))}
	if tr.random.IntN(3) > 0 {
		r.Start = tr.keys[tr.random.IntN(len(tr.keys))]
	}
	if tr.random.IntN(3) > 0 {
		r.End = tr.keys[tr.random.IntN(len(tr.keys))]
	}
	return r
}

func (tr *trial) erase() {
	r := tr.bounds()
	if r.End == nil || tr.erased[r.Space].End != nil {
		return
	}
	tr.erased[r.Space] = r
	rounds := len(tr.spaces[r.Space].history(r, Latest)) + 1
	for ; rounds > 0; rounds-- {
		resume, err := tr.Erase(r, 1+tr.random.IntN(5))
		check(tr.t, err)
		if resume == nil {
			break
		}
		r.Start = resume
	}
	if rounds == 0 {
		tr.t.Fatal("Erase makes no progress")
	}
	tr.cutLog()
	for _, e := range history(tr.t, tr, tr.erased[r.Space], Latest) {
		if !e.Deleted && e.Version > tr.discard {
			tr.t.Fatalf("Erase left%s", describe(e))
		}
	}
}

func (tr *trial) read() {
	r, at := tr.bounds(), Latest
	if r.Space%2 == 0 && tr.random.IntN(3) > 0 {
		at = tr.discard + Version(tr.random.Uint64N(uint64(tr.next-tr.discard)))
	}
	m := tr.spaces[r.Space]
	kept := func(entries []Entry) []Entry {
		return slices.DeleteFunc(entries, func(e Entry) bool { return tr.isErased(e.Space, e.Key) })
	}
	want := kept(m.scan(r, at))
	expectEntries(tr.t, "Scan", kept(scan(tr.t, tr, r, at)), want)

	versions := kept(history(tr.t, tr, r, at))
	expectEntries(tr.t, "what History leaves visible", visible(versions), want)
	givenUp := func(e Entry) bool { return e.Version <= tr.discard }
	expectEntries(tr.t, "History above the discard point",
		slices.DeleteFunc(versions, givenUp), slices.DeleteFunc(kept(m.history(r, at)), givenUp))
	expectEntries(tr.t, "History at the discard point",
		visible(kept(history(tr.t, tr, r, tr.discard))), kept(m.scan(r, tr.discard)))

	visits := 0
	check(tr.t, tr.Scan(r, at, func(Entry) bool { visits++; return false }))
	if visits > 1 || visits < min(len(want), 1) {
		tr.t.Fatalf("a Scan told to stop made %d visits", visits)
	}

	for _, key := range tr.keys {
		one := Range{r.Space, key, append(slices.Clip(key), 0)}
		expectEntries(tr.t, "Get", kept(get(tr.t, tr, r.Space, key, at)), kept(m.scan(one, at)))
	}
}
