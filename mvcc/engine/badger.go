package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
)

const (
	memtableBytes  = 16 << 20
	tableBytes     = 4 << 20
	tableExtension = ".sst"
	// levelZeroTables is how many call for a merge into the next level.
	levelZeroTables = 5
)

// Badger is the Engine on disk. docs/storage.md explains the hazards that shape it.
type Badger struct {
	db     *badger.DB
	dir    string
	logger *badgerLogger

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
	patience          atomic.Pointer[context.Context]
}

var _ Engine = (*Badger)(nil)

// OpenBadger opens the engine in dir, or creates it. It drops whatever was not
// flushed, so the caller must hold a lock that keeps other processes out.
func OpenBadger(dir string, logger *slog.Logger) (*Badger, error) {
	b, err := openBadger(dir, logger, func(*badger.Options) {})
	if err != nil {
		return nil, fmt.Errorf("opening the store in %s: %w", dir, err)
	}
	return b, nil
}

func openBadger(dir string, logger *slog.Logger, adjust func(*badger.Options)) (*Badger, error) {
	b := &Badger{dir: dir, logger: &badgerLogger{logger: logger}}
	o := badgerOptions(dir, b.logger)
	adjust(&o)
	if err := prepareDirectory(o); err != nil {
		return nil, err
	}
	db, err := badger.OpenManaged(o)
	if err != nil {
		return nil, err
	}
	b.db = db
	b.closing, b.close = context.WithCancel(context.Background())
	b.Discard(0)
	flushed := newestMarker(db)
	b.durable.flushed.Store(uint64(flushed))
	b.writer = writer{request: request{db: db, committed: max(flushed, Ticket(touchStamp))}, blobs: map[string]ownedBlob{}}
	if err := b.writer.loadBlobs(); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return b, nil
}

func badgerOptions(dir string, logger badger.Logger) badger.Options {
	o := badger.DefaultOptions(dir)
	o.Logger = logger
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

// Close implements Engine. It waits for calls in progress. On a full disk it
// cannot flush, and leaves the files open for the end of the process to close.
func (b *Badger) Close() error {
	err := ErrClosed
	b.closeOnce.Do(func() {
		b.close()
		b.inUse.Lock()
		if err = checkRoom(b.dir); !errors.Is(err, ErrNoRoom) {
			err = b.db.Close()
		}
		if err != nil {
			err = fmt.Errorf("closing the store in %s: %w", b.dir, err)
		}
	})
	return err
}

// badgerLogger demotes Badger's information, which means little to an operator.
type badgerLogger struct {
	logger *slog.Logger
	// beforeMerge belongs to the goroutine that calls Flatten.
	beforeMerge func()
}

func (l *badgerLogger) Errorf(format string, args ...any)   { l.log(slog.LevelError, format, args) }
func (l *badgerLogger) Warningf(format string, args ...any) { l.log(slog.LevelWarn, format, args) }
func (l *badgerLogger) Debugf(string, ...any)               {}

func (l *badgerLogger) Infof(format string, args ...any) {
	if format == mergeAnnouncement && l.beforeMerge != nil {
		l.beforeMerge()
	}
	l.log(slog.LevelDebug, format, args)
}

func (l *badgerLogger) log(level slog.Level, format string, args []any) {
	if ctx := context.Background(); l.logger.Enabled(ctx, level) {
		l.logger.Log(ctx, level, "badger", "detail", strings.TrimSpace(fmt.Sprintf(format, args...)))
	}
}
