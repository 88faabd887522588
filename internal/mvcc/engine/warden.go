package engine

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
	_ "unsafe" // for go:linkname

	"github.com/hmetcd/hmetcd/internal/disk"
)

// syncManifest is the variable through which Badger syncs its manifest. It is
// called after each change is written there, one at a time, and before a reader
// can see the change or a table is deleted. Nothing exported runs at that point.
//
//go:linkname syncManifest github.com/dgraph-io/badger/v4.syncFunc
var syncManifest func(*os.File) error

// A compaction is stuck if it gathers no table in so many looks. They are
// counted, not timed, so that a process that was frozen is not blamed.
const (
	stuckLooks   = 30
	lookInterval = 10 * time.Second
)

var errUnwatched = errors.New("a compaction could not be checked")

// wardens maps the path of each open manifest to its *warden.
var wardens sync.Map

func init() {
	plain := syncManifest
	syncManifest = func(manifest *os.File) error {
		w, ok := wardens.Load(manifest.Name())
		if !ok {
			return plain(manifest)
		}
		w.(*warden).commit(manifest)
		return nil
	}
}

// warden decides which of Badger's changes to its tables take effect.
//
// When a compaction cannot create or sync a table, Badger drops the error, and
// would replace the inputs with whatever other tables it has made. It does log
// each table beforehand. So the warden counts those, and lets a compaction
// through only if it names as many. A change does not say whose it is, which is
// why compactions take turns; each still works on several tables at once.
type warden struct {
	dir    disk.Dir
	health *health

	// Badger's lock on its manifest guards these.
	tables   roster
	manifest manifestReader

	// turn is held for the compaction under way.
	turn    sync.Mutex
	mu      sync.Mutex
	current *compaction
	// begun holds the current compaction, and those that wait for their turn.
	begun map[compactor]*compaction
}

// compactor is Badger's number for a goroutine that runs one compaction after another.
type compactor int

type compaction struct {
	begin sync.Once
	ended chan struct{}
	// These are guarded by warden.mu.
	tables    int
	committed bool
}

// beforeTable is called when a compaction has gathered a table's keys, which may be none.
func (w *warden) beforeTable(by compactor, keys uint64) {
	w.mu.Lock()
	c := w.begun[by]
	if c == nil {
		c = &compaction{ended: make(chan struct{})}
		w.begun[by] = c
	}
	if keys > 0 {
		c.tables++
	}
	w.mu.Unlock()
	c.begin.Do(func() {
		w.turn.Lock()
		w.mu.Lock()
		defer w.mu.Unlock()
		w.current = c
		go w.watch(c)
	})
	if err := w.health.awaitRoom(); err != nil {
		w.health.halt(fmt.Errorf("compacting: %w", err))
	}
}

// watch turns a compaction that hangs, and would block all writes, into a failure. Badger
// deadlocks if one part of a compaction writes a dozen tables before the last has been started.
func (w *warden) watch(c *compaction) {
	for idle, seen := 0, 0; idle < stuckLooks; idle++ {
		select {
		case <-c.ended:
			return
		case <-time.After(lookInterval):
		}
		w.mu.Lock()
		tables := c.tables
		w.mu.Unlock()
		if tables != seen || checkRoom(w.health.dir) != nil {
			idle, seen = 0, tables
		}
	}
	w.health.fail(fmt.Errorf("a compaction has written no table in %v", stuckLooks*lookInterval))
}

// afterCompaction is also called for one that Badger gave up before it began.
func (w *warden) afterCompaction(by compactor, err error) {
	w.mu.Lock()
	c := w.begun[by]
	delete(w.begun, by)
	if c == nil {
		w.mu.Unlock()
		return
	}
	close(c.ended)
	if w.current = nil; err == nil && !c.committed {
		err = errUnwatched
	}
	w.mu.Unlock()
	if err != nil {
		w.health.halt(fmt.Errorf("compacting: %w", err))
	}
	w.turn.Unlock()
}

// commit returns only once the change is in the durable roster. It cannot
// return an error, upon which Badger would delete tables that a roster may name.
func (w *warden) commit(manifest *os.File) {
	if err := w.health.failure(); err != nil {
		w.health.halt(err)
	}
	added, removed, err := w.manifest.follow(manifest, w.tables)
	if err == nil && removed > 0 {
		err = w.checkCompaction(added)
	}
	if err == nil {
		err = w.tables.save(w.dir)
	}
	if err != nil {
		w.health.halt(err)
	}
}

func (w *warden) checkCompaction(tables int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch c := w.current; {
	case c == nil || c.committed:
		return errUnwatched
	case c.tables != tables:
		return fmt.Errorf("a compaction could write only %d of its %d tables, and was abandoned", tables, c.tables)
	default:
		c.committed = true
		return nil
	}
}
