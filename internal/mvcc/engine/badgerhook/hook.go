// Package badgerhook holds all that the engine relies on beyond Badger's API: one
// private variable, the wording of some log lines, the format of the manifest and
// the names of the memtables' files. It turns those into typed events. They have
// been checked against one release of Badger, and any other is refused.
package badgerhook

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	_ "unsafe" // for go:linkname

	"github.com/dgraph-io/badger/v4"
)

// syncManifest is the variable through which Badger syncs its manifest. It is
// called after each change is written there, one at a time, and before a reader
// can see the change or a table is deleted. Nothing exported runs at that point.
//
//go:linkname syncManifest github.com/dgraph-io/badger/v4.syncFunc
var syncManifest func(*os.File) error

// claimed maps the path of each open manifest to its *Hooks.
var claimed sync.Map

func init() {
	plain := syncManifest
	syncManifest = func(manifest *os.File) error {
		claim, ok := claimed.Load(manifest.Name())
		if !ok {
			return plain(manifest)
		}
		h := claim.(*Hooks)
		h.observer.TablesChanged(h.manifest.follow(manifest))
		return nil
	}
}

// Compactor is Badger's number for a goroutine that runs one compaction after another.
type Compactor int

// Observer is called on Badger's goroutines, which wait for it.
type Observer interface {
	// TableGathered says that a compaction has gathered a table's keys, which may be none, and is about to write it.
	TableGathered(by Compactor, keys uint64)
	// CompactionEnded is also called for a compaction that Badger gave up before it began.
	CompactionEnded(by Compactor, err error)
	// TablesChanged is called for one flush or compaction at a time, which takes effect when it returns. It
	// cannot return an error, upon which Badger would delete tables that the observer may have recorded.
	TablesChanged(c Change, err error)
	// FlushFailed must not return, or Badger would try again for ever.
	FlushFailed(err error)
	// MemtableFailed says that Badger has no memtable to write to any more.
	MemtableFailed(err error)
}

// Hooks connects one Badger database to an Observer.
type Hooks struct {
	dir      string
	observer Observer
	logger   *slog.Logger
	// manifest is guarded by Badger's lock on that file.
	manifest manifestReader
	opened   atomic.Bool
	// beforeMerge belongs to the goroutine that calls Flatten.
	beforeMerge func()
}

// Claim reserves a directory for one database in this process, until Release.
func Claim(dir string, observer Observer, logger *slog.Logger) (*Hooks, error) {
	if build, known := debug.ReadBuildInfo(); known {
		if err := checkRelease(build.Deps); err != nil {
			return nil, err
		}
	}
	h := &Hooks{dir: dir, observer: observer, logger: logger}
	if _, inUse := claimed.LoadOrStore(h.manifestPath(), h); inUse {
		return nil, errors.New("this process has it open, or could not close it")
	}
	return h, nil
}

// Release is called once the database is closed, or could not be opened.
func (h *Hooks) Release() { claimed.Delete(h.manifestPath()) }

func (h *Hooks) manifestPath() string { return filepath.Join(h.dir, badger.ManifestFilename) }

// Options returns Badger's defaults for the directory, with the hooks in place.
func (h *Hooks) Options() badger.Options {
	o := badger.DefaultOptions(h.dir)
	o.Logger = badgerLogger{h}
	o.ExternalMagicVersion = scratchVersion
	return o
}

// Open opens the database with exactly these tables. o must have come from Options.
func (h *Hooks) Open(o badger.Options, tables Levels) (db *badger.DB, err error) {
	if h.manifest, err = writeManifest(h.manifestPath(), tables); err != nil {
		return nil, err
	}
	if db, err = badger.OpenManaged(o); err != nil {
		return nil, oneLine(err)
	}
	h.opened.Store(true)
	return db, nil
}

// MemtableExtension ends the name of a memtable's file.
const MemtableExtension = ".mem"

// HasMemtable reports whether a memtable still has its file. In a directory that had
// no such files, Badger numbers them from one, and flushes them in that order.
func (h *Hooks) HasMemtable(number int) bool {
	_, err := os.Stat(filepath.Join(h.dir, fmt.Sprintf("%05d%s", number, MemtableExtension)))
	return !errors.Is(err, fs.ErrNotExist)
}
