package engine

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/disk/disktest"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/badgerhook"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

// platter is what a disk knows of a real Badger's directory. The engine writes
// its table list and
// value files there, and what Badger has done is copied there before each step.
type platter struct {
	*simdisk.Dir
	path string

	mu sync.Mutex
	// synced holds the tables that have been copied, and whether they were synced.
	synced map[string]bool
}

func (p *platter) Path(name string) string { return filepath.Join(p.path, name) }

// copyTables takes a table for synced once Badger's manifest names it, and no other file ever.
func (p *platter) copyTables() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	named, err := p.manifest()
	if err != nil {
		return err
	}
	paths, err := filepath.Glob(p.Path("*" + tableExtension))
	for _, name := range slices.Sorted(maps.Keys(p.synced)) {
		if !slices.Contains(paths, p.Path(name)) {
			delete(p.synced, name)
			err = errors.Join(err, p.Remove(name))
		}
	}
	for _, path := range paths {
		if name := filepath.Base(path); !p.synced[name] {
			id, _ := table.ParseFileID(name)
			_, p.synced[name] = named[id]
			err = errors.Join(err, p.copyFile(name, p.synced[name]))
		}
	}
	return err
}

func (p *platter) manifest() (map[uint64]badger.TableManifest, error) {
	file, err := os.Open(p.Path(badger.ManifestFilename))
	if err != nil {
		return nil, err
	}
	m, _, err := badger.ReplayManifestFile(file, new(badgerhook.Hooks).Options().ExternalMagicVersion, badger.Options{})
	return m.Tables, errors.Join(err, file.Close())
}

func (p *platter) copyFile(name string, sync bool) error {
	data, err := os.ReadFile(p.Path(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f, err := p.Create(name)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil && sync {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

const (
	// A flush and a compaction each save the table list in this many steps.
	stepsPerChange = 6
	// A value file is created, listed, written and synced.
	valueSteps = 1 + stepsPerChange + 1 + 1
	allSteps   = valueSteps + 2*stepsPerChange
	powerCuts  = 100
)

// The disk fails at each step of a write, a flush and a compaction in turn, or at none. A restart
// must find all that was flushed, and the value of every record in a table, both as things are and
// after each of many power cuts.
func TestAFailedStepOrAPowerCutKeepsWhatWasFlushed(t *testing.T) {
	if ranApart(t) {
		return
	}
	// Flatten needs two levels.
	start := t.TempDir()
	b := open(t, start)
	writeSequence(t, b, 0, 10)
	compact(t, b)
	check(t, b.Close())
	for step := range allSteps + 1 {
		t.Run(fmt.Sprint("step ", step), func(t *testing.T) {
			p := newPlatter(t, start)
			promised := p.flushAndCompact(t, step)
			check(t, errors.Join(p.copyTables(), p.copyFile(badger.ManifestFilename, false)))
			outcomes := map[string]*simdisk.Dir{"no power cut": p.Dir}
			for seed := range uint64(powerCuts) {
				after := p.Clone()
				after.Crash(rand.New(rand.NewPCG(seed, uint64(step))))
				// Opening takes long, so one cut stands for all that have the same description.
				outcomes[p.describeCut(after)] = after
			}
			for name, files := range outcomes {
				b, err := OpenBadger(materialize(t, files), slog.New(slog.DiscardHandler))
				if err != nil {
					t.Fatalf("%s: %v", name, err)
				}
				if kept := survivors(t, b); kept < promised {
					t.Errorf("%s: %d entries survived, after a promise of %d", name, kept, promised)
				}
				check(t, b.Close())
			}
		})
	}
}

// describeCut names the lists and the tables that a power cut has left, and says which value files are whole.
func (p *platter) describeCut(after disk.Dir) string {
	description := "a power cut that leaves"
	names, _ := after.List()
	for _, name := range names {
		switch extension := filepath.Ext(name); {
		case extension == tableExtension:
			description += " " + name
		case extension == valuefile.Extension:
			was, _ := disk.ReadFile(p, name)
			is, _ := disk.ReadFile(after, name)
			description += fmt.Sprintf(" %s (whole: %t)", name, bytes.Equal(was, is))
		case name == tableListName, name == valuefile.ListName:
			list, _ := disk.ReadFile(after, name)
			description += fmt.Sprintf(" %s (%x)", name, list)
		}
	}
	return description
}

func newPlatter(t *testing.T, start string) *platter {
	p := &platter{Dir: simdisk.New(), path: t.TempDir(), synced: map[string]bool{}}
	check(t, os.CopyFS(p.path, os.DirFS(start)))
	paths, err := filepath.Glob(p.Path("*" + valuefile.Extension))
	check(t, err)
	for _, path := range append(paths, tableListName, valuefile.ListName) {
		check(t, p.copyFile(filepath.Base(path), true))
	}
	check(t, errors.Join(p.copyTables(), p.Sync()))
	return p
}

// flushAndCompact returns how many entries the engine has called flushed.
func (p *platter) flushAndCompact(t *testing.T, failingStep int) (promised int) {
	var steps atomic.Int64
	steps.Store(math.MinInt64)
	b, err := openBadger(disktest.Faulty{Dir: p, Fails: func(disktest.Op) bool {
		if err := p.copyTables(); err != nil {
			t.Error(err)
		}
		return steps.Add(1) == int64(failingStep)+1
	}}, slog.New(slog.DiscardHandler), func(o *badger.Options) { o.NumCompactors = 0 })
	check(t, err)
	steps.Store(0)
	promised = 10
	if _, err = b.Write(sequence(10, 10)); err == nil {
		err = b.flushToLevelZero()
	}
	if err == nil {
		promised = 20
		_, err = b.takeTurn(t.Context(), func() int { return 1 })
	}
	switch {
	case int64(failingStep) < steps.Load():
		expectFailure(t, b, "input/output error", err)
	case err != nil || steps.Load() != allSteps:
		t.Errorf("there were %d steps, and error %v", steps.Load(), err)
	default:
		steps.Store(math.MinInt64)
		t.Cleanup(func() { check(t, b.Close()) })
	}
	return promised
}

func materialize(t *testing.T, files disk.Dir) (dir string) {
	dir = t.TempDir()
	names, err := files.List()
	check(t, err)
	for _, name := range names {
		data, err := disk.ReadFile(files, name)
		check(t, errors.Join(err, os.WriteFile(filepath.Join(dir, name), data, 0o600)))
	}
	return dir
}
