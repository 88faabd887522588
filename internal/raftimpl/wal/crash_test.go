package wal

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

// process is a directory as seen by a process that is killed at some changing
// operation. Unlike a power cut, that leaves unsynced changes in place.
type process struct {
	disk.Dir
	changesLeft int
}

var errKilled = errors.New("killed")

func (p *process) change(run func() error) error {
	if p.changesLeft == 0 {
		return errKilled
	}
	p.changesLeft--
	return run()
}

func (p *process) Sync() error { return p.change(p.Dir.Sync) }
func (p *process) Remove(name string) error {
	return p.change(func() error { return p.Dir.Remove(name) })
}

func (p *process) Rename(from, to string) error {
	return p.change(func() error { return p.Dir.Rename(from, to) })
}

func (p *process) Create(name string) (f disk.File, err error) {
	err = p.change(func() error {
		f, err = p.Dir.Create(name)
		return err
	})
	return processFile{f, p}, err
}

func (p *process) Open(name string) (disk.File, error) {
	f, err := p.Dir.Open(name)
	return processFile{f, p}, err
}

type processFile struct {
	disk.File
	owner *process
}

func (f processFile) Sync() error { return f.owner.change(f.File.Sync) }

func (f processFile) Truncate(size int64) error {
	return f.owner.change(func() error { return f.File.Truncate(size) })
}

func (f processFile) WriteAt(data []byte, offset int64) (n int, err error) {
	err = f.owner.change(func() error {
		n, err = f.File.WriteAt(data, offset)
		return err
	})
	return n, err
}

// crashRun is one history of a directory.
type crashRun struct {
	t      *testing.T
	seed   uint64
	rand   *rand.Rand
	memory *simdisk.Dir
	// possible holds what was acknowledged or last recovered, and then what a
	// write that failed would make of it.
	possible []model

	lost, kept, copied, failedOpens int
}

func TestCrashesLoseNothingAcknowledged(t *testing.T) {
	run := crashRun{t: t}
	for run.seed = range 150 {
		run.rand, run.memory, run.possible = rand.New(rand.NewPCG(run.seed, 0)), simdisk.New(), []model{{}}
		for range 40 {
			run.live()
			if run.rand.IntN(3) > 0 {
				run.memory.Crash(run.rand)
			}
		}
	}
	if min(run.lost, run.kept, run.copied, run.failedOpens) == 0 {
		t.Errorf("a case was never reached: %d writes lost, %d kept, %d logs copied, %d crashes in Open",
			run.lost, run.kept, run.copied, run.failedOpens)
	}
}

// live runs one process until it is killed or closes the WAL.
func (c *crashRun) live() {
	r := c.rand
	dir := &process{Dir: c.memory, changesLeft: r.IntN(1 << (3 + r.IntN(6)))}
	w, logs, err := Open(dir, Options{SegmentBytes: []int64{1, 3000, 8192, 30000}[r.IntN(4)]})
	if errors.Is(err, errKilled) {
		c.failedOpens++
		return
	}
	if err != nil {
		c.t.Fatalf("seed %d: %v", c.seed, err)
	}
	found := slices.IndexFunc(c.possible, func(m model) bool { return m.is(logs) })
	if found < 0 {
		c.t.Fatalf("seed %d: recovered logs that were never written", c.seed)
	}
	if len(c.possible) > 1 {
		c.lost, c.kept = c.lost+1-found, c.kept+found
	}
	for m := c.possible[found]; ; {
		c.possible = []model{m}
		if r.IntN(40) == 0 {
			c.wantKilledOrNil(w.Close())
			return
		}
		if r.IntN(20) == 0 {
			if err := w.Shrink(1 << 30); err != nil {
				c.wantKilledOrNil(err)
				return
			}
		}
		updates := m.copies(w.LogsToRewrite())
		c.copied += len(updates)
		updates = append(updates, m.randomUpdates(r)...)
		m = m.after(updates...)
		if err := w.Write(updates); err != nil {
			c.wantKilledOrNil(err)
			c.possible = append(c.possible, m)
			return
		}
	}
}

func (c *crashRun) wantKilledOrNil(err error) {
	if err != nil && !errors.Is(err, errKilled) {
		c.t.Fatalf("seed %d: %v", c.seed, err)
	}
}

func TestFailureIsFinal(t *testing.T) {
	dir := &process{Dir: simdisk.New(), changesLeft: -1}
	s := open(t, dir, 0, model{})
	dir.changesLeft = 1
	first := s.Write([]Update{appendOne(1, 1, nil)})
	dir.changesLeft = -1
	for _, err := range []error{first, s.Write([]Update{appendOne(2, 1, nil)}), s.Write(nil), s.Close()} {
		if !errors.Is(err, errKilled) {
			t.Errorf("got %v, want the failure of the sync", err)
		}
	}
	if dir.changesLeft != -1 {
		t.Error("a failed WAL changed its files")
	}
}

// TestPowerCutDuringRestart kills a write that ends one segment and deletes
// another at each operation, and then cuts the power at each of Open's.
func TestPowerCutDuringRestart(t *testing.T) {
	const operations = 16
	for i := range uint64(operations * operations * 20) {
		memory := simdisk.New()
		dir := &process{Dir: memory, changesLeft: -1}
		w := open(t, dir, 1000, model{})
		w.put(appendOne(1, 1, make([]byte, 1000)))
		w.put(appendOne(1, 2, make([]byte, 3000)))
		dir.changesLeft = int(i % operations)
		update := appendAndCut(1, 3, make([]byte, 1000))
		writeErr := w.Write([]Update{update})

		memory.FailAfter(int(i / operations % operations))
		_, seen, openErr := Open(memory, Options{})
		memory.Crash(rand.New(rand.NewPCG(i, 0)))
		_, logs, err := Open(memory, Options{})
		check(t, err)
		allowed := w.want.after(update).is(logs) || writeErr != nil && w.want.is(logs)
		if !allowed || openErr == nil && !model(seen).is(logs) {
			t.Fatalf("case %d: recovered the wrong logs", i)
		}
		if i == operations*operations-1 && errors.Join(writeErr, openErr) != nil {
			t.Fatal("there are more operations than this test covers")
		}
	}
}

// TestTornWriteStaysLost repeats an entry with another vote, so that the two
// writes differ only in their first sector.
func TestTornWriteStaysLost(t *testing.T) {
	for seed := range uint64(2000) {
		memory, r := simdisk.New(), rand.New(rand.NewPCG(seed, 0))
		var last Log
		for vote := range raftimpl.NodeID(5) {
			w, logs, err := Open(memory, Options{})
			check(t, err)
			if l, ok := logs[LogID{Group: 1}]; ok {
				if l.State != last.State {
					t.Fatalf("seed %d: a write that was cut off came back", seed)
				}
				break
			}
			u := appendOne(1, 1, bytes.Repeat([]byte{1}, 600))
			u.State.Vote.Node = vote
			last = u.Log
			memory.FailAfter(1)
			if w.Write([]Update{u}) == nil {
				t.Fatal("the sync did not fail")
			}
			memory.Crash(r)
		}
	}
}
