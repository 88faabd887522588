package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/badgerhook"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

const (
	memtableBytes = 16 << 20
	// tableBytes is the size of the tables in the first level below level 0. It doubles with each deeper level.
	tableBytes     = 4 << 20
	tableExtension = ".sst"
	// blockBytes is large because a builder sets aside a whole block even for one record, and copies a record that outgrows it.
	blockBytes = 64 << 10
	// levelZeroTables is how many call for a merge into the next level. Each spans
	// all keys, so every merge rewrites that level, and had better bring much to it.
	levelZeroTables = 10
	valueFileBytes  = 32 << 20
)

// Badger is the Engine on disk. It keeps an index of all versions in Badger, and the larger
// values in value files. docs/internals/storage.md explains the hazards that shape it.
type Badger struct {
	reader
	writer writer
	dir    string
	hooks  *badgerhook.Hooks
	guard  *tableGuard
	health *health
	pardon func()

	// Every call holds inUse for reading, and Close takes it for good: Badger
	// unmaps its files under any reader that is left.
	inUse     sync.RWMutex
	closeOnce sync.Once
	// closing ends the calls that could hold inUse for long.
	closing context.Context
	close   context.CancelFunc

	// flushing lets the Flush calls that wait for it find their work done.
	flushing sync.Mutex
	// reclaiming is held by Collect and by Reclaim.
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

// openBadger keeps the table list and the value files through files. Badger goes to the same directory by its path.
func openBadger(files disk.Dir, logger *slog.Logger, adjust func(*badger.Options)) (_ *Badger, err error) {
	b := &Badger{dir: files.Path("")}
	b.closing, b.close = context.WithCancel(context.Background())
	b.health = newHealth(b.closing, b.dir)
	b.guard = newTableGuard(files, b.health)
	if b.hooks, err = badgerhook.Claim(b.dir, b.guard, logger); err != nil {
		return nil, err
	}
	if err := b.openFiles(files, adjust); err != nil {
		b.hooks.Release()
		return nil, err
	}
	b.pardon = strikes{b.dir}.add()
	b.Discard(0)
	flushed := newestMarker(b.db)
	b.guard.flushes.Store(&flushes{ticket: flushed, next: make(chan struct{})})
	b.writer = writer{
		discard:    &b.discard,
		request:    request{db: b.db, values: b.values, health: b.health, committed: max(flushed, Ticket(touchStamp))},
		spreader:   newSpreader(),
		filedBytes: minFiledBytes,
	}
	if err := b.writer.findSegments(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Badger) openFiles(files disk.Dir, adjust func(*badger.Options)) error {
	check, crashing := tableCheck{budget: quickCheckBytes}, strikes{b.dir}.count() == maxStrikes
	if crashing {
		check.budget = math.MaxInt64
	}
	tables, err := prepareDirectory(files, &check)
	if err != nil {
		return err
	}
	b.health.noteDamage(cmp.Or(check.badBlock, check.compacted))
	if b.values, err = valuefile.Open(files, valueFileBytes); err != nil {
		return valueFileError(err)
	}
	b.guard.values = b.values
	b.guard.list(tables)
	o := badgerOptions(b.hooks.Options())
	adjust(&o)
	if check.badBlock != nil && crashing {
		neverCompact(&o)
	}
	b.db, err = b.hooks.Open(o, badgerhook.Levels(tables))
	return err
}

func neverCompact(o *badger.Options) { o.NumCompactors, o.NumLevelZeroTablesStall = 0, math.MaxInt32 }

func badgerOptions(o badger.Options) badger.Options {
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
	o.BlockSize = blockBytes

	o.MemTableSize = memtableBytes
	o.NumMemtables = 2
	o.NumCompactors = 2
	// A table is built on the heap, in twice its size, and many at once. Each also
	// holds a descriptor and a mapping for good, so a large store needs larger ones.
	o.BaseTableSize = tableBytes
	o.TableSizeMultiplier = 2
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
			b.hooks.Release()
			err = b.values.Close()
		}
		if err != nil && !errors.Is(err, ErrFailed) {
			err = fmt.Errorf("closing the store in %s: %w", b.dir, err)
		}
	})
	return err
}
