// Package simdisk is a directory in memory, which loses what was not synced when its power is cut.
package simdisk

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/hmetcd/hmetcd/internal/disk"
)

var errPowerCut = errors.New("simulated power cut")

// Dir is a disk.Dir that can lose power. For the directory and for each file it keeps the present
// state, the state at the last sync, and the changes in between. Crash keeps a random subset of
// those changes.
type Dir struct {
	mu      sync.Mutex // guards the files' contents too
	files   map[string]*contents
	durable map[string]*contents
	pending []move // what turns durable into files
	// boot counts the crashes. A file that was opened before the last one no longer works.
	boot int
	// changesLeft is how many more changes succeed before everything fails. If it is negative, nothing fails.
	changesLeft int
}

// move is an atomic change of the directory. A creation has no from, and a
// removal has no to.
type move struct {
	from, to string
	file     *contents
}

func (mv move) apply(files map[string]*contents) {
	if files[mv.from] == mv.file {
		delete(files, mv.from)
	}
	if mv.to != "" {
		files[mv.to] = mv.file
	}
}

// New returns an empty directory.
func New() *Dir {
	return &Dir{files: map[string]*contents{}, durable: map[string]*contents{}, changesLeft: -1}
}

// FailAfter lets n more changing operations succeed, syncs among them. Then
// every operation fails, and has no effect, until Crash.
func (m *Dir) FailAfter(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.changesLeft != 0 {
		m.changesLeft = n
	}
}

// Crash cuts the power and restores it. Of what was not synced, r picks the directory changes and
// the sectors that survive. Files that were open can no longer be used.
func (m *Dir) Crash(r *rand.Rand) {
	m.mu.Lock()
	defer m.mu.Unlock()
	survives := drawSurvival(r)
	for _, mv := range m.pending {
		if survives() {
			mv.apply(m.durable)
		}
	}
	m.files = map[string]*contents{}
	m.pending = nil
	for _, name := range slices.Sorted(maps.Keys(m.durable)) {
		m.files[name] = m.durable[name].afterCrash(r)
	}
	m.durable = maps.Clone(m.files)
	m.boot++
	m.changesLeft = -1
}

// Clone returns a directory in the same state, unsynced changes included, so that one moment can end in many crashes.
func (m *Dir) Clone() *Dir {
	m.mu.Lock()
	defer m.mu.Unlock()
	copies := map[*contents]*contents{}
	copyOf := func(c *contents) *contents {
		if copies[c] == nil {
			copies[c] = &contents{slices.Clone(c.current), slices.Clone(c.durable), slices.Clone(c.pending)}
		}
		return copies[c]
	}
	clone := New()
	for name, c := range m.files {
		clone.files[name] = copyOf(c)
	}
	for name, c := range m.durable {
		clone.durable[name] = copyOf(c)
	}
	for _, mv := range m.pending {
		clone.pending = append(clone.pending, move{mv.from, mv.to, copyOf(mv.file)})
	}
	return clone
}

// drawSurvival returns a function that says whether the next unsynced change survives. It favours
// the extreme cases, which even odds would hardly ever reach: nothing survives, everything does, or
// nearly everything.
func drawSurvival(r *rand.Rand) func() bool {
	odds := []float64{0, 0.5, 0.9, 1}[r.IntN(4)]
	return func() bool { return r.Float64() < odds }
}

// read runs an operation unless the power is off.
func (m *Dir) read(op, name string, run func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := errPowerCut
	if m.changesLeft != 0 {
		err = run()
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: m.Path(name), Err: err}
	}
	return nil
}

// change runs an operation unless the power is off, and counts it toward FailAfter.
func (m *Dir) change(op, name string, run func() error) error {
	return m.read(op, name, func() error {
		err := run()
		if err == nil && m.changesLeft > 0 {
			m.changesLeft--
		}
		return err
	})
}

func (m *Dir) move(mv move) error {
	if mv.file == nil {
		return fs.ErrNotExist
	}
	mv.apply(m.files)
	m.pending = append(m.pending, mv)
	return nil
}

// Path implements disk.Dir.
func (m *Dir) Path(name string) string { return "memory/" + name }

// List implements disk.Dir.
func (m *Dir) List() (names []string, err error) {
	err = m.read("list", "", func() error {
		names = slices.Sorted(maps.Keys(m.files))
		return nil
	})
	return names, err
}

// Create implements disk.Dir.
func (m *Dir) Create(name string) (f disk.File, err error) {
	err = m.change("create", name, func() error {
		c := &contents{}
		f = &file{dir: m, name: name, boot: m.boot, contents: c}
		return m.move(move{to: name, file: c})
	})
	return f, err
}

// Open implements disk.Dir.
func (m *Dir) Open(name string) (f disk.File, err error) {
	err = m.read("open", name, func() error {
		c := m.files[name]
		if c == nil {
			return fs.ErrNotExist
		}
		f = &file{dir: m, name: name, boot: m.boot, contents: c}
		return nil
	})
	return f, err
}

// Rename implements disk.Dir.
func (m *Dir) Rename(from, to string) error {
	return m.change("rename", from, func() error { return m.move(move{from, to, m.files[from]}) })
}

// Remove implements disk.Dir.
func (m *Dir) Remove(name string) error {
	return m.change("remove", name, func() error { return m.move(move{from: name, file: m.files[name]}) })
}

// Sync implements disk.Dir.
func (m *Dir) Sync() error {
	return m.change("sync", "", func() error {
		m.durable = maps.Clone(m.files)
		m.pending = nil
		return nil
	})
}
