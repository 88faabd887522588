package engine

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// subject is an engine under test, with the two things that the interface lacks.
type subject struct {
	Engine
	// reopen closes the engine and returns it opened again.
	reopen  func() Engine
	compact func()
}

func TestBadgerMatchesModel(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			dir := t.TempDir()
			b := open(t, dir)
			reopen := func() Engine {
				check(t, b.Close())
				b = open(t, dir)
				return b
			}
			checkAgainstModel(t, seed, b, reopen, func() { compact(t, b) })
		})
	}
}

func checkAgainstModel(t *testing.T, seed uint64, e Engine, reopen func() Engine, compact func()) {
	newTrial(t, seed, &subject{e, reopen, compact}).run(150)
}

// trial drives an engine and its model. Odd spaces are unversioned.
type trial struct {
	*subject
	t       *testing.T
	random  *rand.Rand
	noise   []byte
	keys    [][]byte
	spaces  []model
	erased  []Range
	next    Version
	discard Version
	ticket  Ticket
}

func newTrial(t *testing.T, seed uint64, s *subject) *trial {
	tr := &trial{
		subject: s, t: t, random: rand.New(rand.NewPCG(seed, 1)), noise: noise(int(seed), 4<<20),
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

func (tr *trial) run(steps int) {
	for step := range steps {
		switch n := tr.random.IntN(100); {
		case n < 50:
			tr.write()
		case n < 60:
			tr.discard += Version(tr.random.Uint64N(uint64(tr.next - tr.discard)))
			tr.Discard(tr.discard)
		case n < 63:
			tr.Engine = tr.reopen()
		case n < 65:
			tr.compact()
		case n < 68 && step > steps/2:
			tr.erase()
		default:
			tr.read()
		}
	}
	tr.compact()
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
	if tr.random.IntN(30) == 0 {
		size = []int{maxBodyBytes, maxBodyBytes + 1, 3 * chunkBytes, 3<<20 + 1}[tr.random.IntN(4)]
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
		e := Entry{Space: Space(tr.random.IntN(len(tr.spaces))), Key: tr.key(), Deleted: tr.random.IntN(4) == 0}
		if tr.isErased(e.Space, e.Key) {
			continue
		}
		if !e.Deleted {
			e.Value = tr.value()
		}
		if e.Space%2 == 0 {
			e.Version = tr.next
			tr.next++
		}
		entries = append(entries, e)
	}
	if tr.random.IntN(4) == 0 {
		slices.Reverse(entries)
	}
	if tr.random.IntN(8) == 0 {
		entries = append(entries, entries...)
	}
	for _, e := range entries {
		tr.spaces[e.Space].put(e)
	}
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
	for _, e := range collect(tr.t, tr.History, tr.erased[r.Space], Latest) {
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
	expectEntries(tr.t, "Scan", kept(collect(tr.t, tr.Scan, r, at)), want)

	history := kept(collect(tr.t, tr.History, r, at))
	expectEntries(tr.t, "what History leaves visible", visible(history), want)
	givenUp := func(e Entry) bool { return e.Version <= tr.discard }
	expectEntries(tr.t, "History above the discard point",
		slices.DeleteFunc(history, givenUp), slices.DeleteFunc(kept(m.history(r, at)), givenUp))
	expectEntries(tr.t, "History at the discard point",
		visible(kept(collect(tr.t, tr.History, r, tr.discard))), kept(m.scan(r, tr.discard)))

	visits := 0
	check(tr.t, tr.Scan(r, at, func(Entry) bool { visits++; return false }))
	if visits > 1 || visits < min(len(want), 1) {
		tr.t.Fatalf("a Scan told to stop made %d visits", visits)
	}

	for _, key := range tr.keys {
		var got []Entry
		e, ok, err := tr.Get(r.Space, key, at)
		check(tr.t, err)
		if ok {
			got = append(got, e)
		}
		one := Range{r.Space, key, append(slices.Clip(key), 0)}
		expectEntries(tr.t, "Get", kept(got), kept(m.scan(one, at)))
	}
}
