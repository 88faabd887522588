package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"github.com/hmetcd/hmetcd/internal/disk"
)

const (
	memtableBytes  = 16 << 20
	tableBytes     = 4 << 20
	tableExtension = ".sst"
	// levelZeroTables is how many call for a merge into the next level. Each spans
	// all keys, so every merge rewrites that level, and had better bring much to it.
	levelZeroTables = 10
)

// Badger is the Engine on disk. docs/internals/storage.md explains the hazards that shape it.
type Badger struct {
	db     *badger.DB
	files  disk.Dir
	dir    string
	logger *badgerLogger
	health *health
	damage error
	pardon func()

	// Every call holds inUse for reading, and Close takes it for good: Badger
	// unmaps its files under any reader that is left.
	inUse     sync.RWMutex
	closeOnce sync.Once
	// closing ends the calls that could hold inUse for long.
	closing context.Context
	close   context.CancelFunc

	writer  writer
	durable durability

	reclaiming        sync.Mutex
	discard, erasures atomic.Uint64
}

var _ Engine = (*Badger)(nil)

// OpenBadger opens the engine in dir, or creates it. It drops whatever was not
// flushed, so the caller must hold a lock that keeps other processes out.
func OpenBadger(dir string, logger *slog.Logger) (b *Badger, err error) {
	files, err := disk.OpenDir(dir)
	if err == nil {
		b, err = openBadger(files, logger, func(*badger.Options) {})
	}
	if err != nil {
		return nil, fmt.Errorf("opening the store in %s: %w", dir, err)
	}
	return b, nil
}

// openBadger keeps the table list through files. Badger goes to the same directory by its path.
func openBadger(files disk.Dir, logger *slog.Logger, adjust func(*badger.Options)) (_ *Badger, err error) {
	b := &Badger{files: files, dir: files.Path("")}
	b.closing, b.close = context.WithCancel(context.Background())
	b.health = newHealth(b.closing, b.dir)
	w := &compactionGuard{dir: files, health: b.health, begun: map[compactor]*compaction{}}
	if _, inUse := compactionGuards.LoadOrStore(b.manifestPath(), w); inUse {
		return nil, errors.New("this process has it open, or could not close it")
	}
	defer func() {
		if b.db == nil {
			compactionGuards.Delete(b.manifestPath())
		}
	}()
	check, crashing := tableCheck{budget: quickCheckBytes}, strikes{b.dir}.count() == maxStrikes
	if crashing {
		check.budget = math.MaxInt64
	}
	if w.tables, err = prepareDirectory(files, &check); err != nil {
		return nil, err
	}
	if w.manifest, err = writeManifest(b.manifestPath(), w.tables); err != nil {
		return nil, err
	}
	b.logger = &badgerLogger{logger: logger, guard: w}
	o := badgerOptions(b.dir, b.logger)
	adjust(&o)
	if b.damage = check.badBlock; b.damage != nil && crashing {
		neverCompact(&o)
	}
	db, err := badger.OpenManaged(o)
	if err != nil {
		return nil, oneLine(err)
	}
	b.db, b.pardon = db, strikes{b.dir}.add()
	b.logger.opened.Store(true)
	b.Discard(0)
	flushed := newestMarker(db)
	b.durable.flushed.Store(uint64(flushed))
	b.writer = writer{request: request{db: db, health: b.health, committed: max(flushed, Ticket(touchStamp))}, blobs: map[string]ownedBlob{}}
	if err := b.writer.loadBlobs(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Badger) manifestPath() string { return filepath.Join(b.dir, badger.ManifestFilename) }

func neverCompact(o *badger.Options) { o.NumCompactors, o.NumLevelZeroTablesStall = 0, math.MaxInt32 }

func badgerOptions(dir string, logger badger.Logger) badger.Options {
	o := badger.DefaultOptions(dir)
	o.Logger = logger
	o.ExternalMagicVersion = scratchVersion
	o.BypassLockGuard = true
	o.MetricsEnabled = false
	o.DetectConflicts = false
	o.SyncWrites = false
	o.NumVersionsToKeep = 1

	o.ValueThreshold = valueThreshold
	o.ValueLogFileSize = valueThreshold

	// Plain blocks are read in place from the page cache, so a cache of our
	// own would only hold a second copy.
	o.Compression = options.None
	o.BlockCacheSize = 0
	// A builder sets aside a whole block even for one record, and copies a record that outgrows it.
	o.BlockSize = 64 << 10

	o.MemTableSize = memtableBytes
	o.NumMemtables = 2
	o.NumCompactors = 2
	// A table is built on the heap, in twice its size, and many at once.
	o.BaseTableSize = tableBytes
	o.TableSizeMultiplier = 1
	o.BaseLevelSize = 64 << 20
	// Badger merges any four idle tables of level 0, and drops their deletions
	// if the lower levels are empty, even while older tables are on their way
	// there. Room for only three more rules that out.
	o.NumLevelZeroTables = levelZeroTables
	o.NumLevelZeroTablesStall = o.NumLevelZeroTables + 3
	return o
}

// Discard implements Engine.
func (b *Badger) Discard(v Version) {
	b.db.SetDiscardTs(uint64(stampOf(v)))
	b.discard.Store(uint64(v))
}

// Close implements Engine. It waits for calls in progress. On a full disk or after
// a failure it cannot flush, and leaves the files open for the end of the process to close.
func (b *Badger) Close() error {
	err := ErrClosed
	b.closeOnce.Do(func() {
		b.close()
		b.inUse.Lock()
		if err = b.health.failure(); err != nil {
			return
		}
		b.pardon()
		if err = checkRoom(b.dir); errors.Is(err, ErrNoRoom) {
			b.health.fail(err)
		} else if err = b.health.await(b.db.Close); err == nil {
			compactionGuards.Delete(b.manifestPath())
		}
		if err != nil && !errors.Is(err, ErrFailed) {
			err = fmt.Errorf("closing the store in %s: %w", b.dir, err)
		}
	})
	return err
}
