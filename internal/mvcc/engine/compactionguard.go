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

// compactionGuards maps the path of each open manifest to its *compactionGuard.
var compactionGuards sync.Map

func init() {
	plain := syncManifest
	syncManifest = func(manifest *os.File) error {
		g, ok := compactionGuards.Load(manifest.Name())
		if !ok {
			return plain(manifest)
		}
		g.(*compactionGuard).commit(manifest)
		return nil
	}
}

// compactionGuard decides which of Badger's changes to its tables take effect.
//
// When a compaction cannot create or sync a table, Badger drops the error, and
// would replace the inputs with whatever other tables it has made. It does log
// each table beforehand. So the compaction guard counts those, and lets a compaction
// through only if it names as many. A change does not say whose it is, which is
// why compactions take turns; each still works on several tables at once.
type compactionGuard struct {
	dir    disk.Dir
	health *health

	// Badger's lock on its manifest guards these.
	tables   tableList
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
	// These are guarded by compactionGuard.mu.
	tables    int
	committed bool
}

// beforeTable is called when a compaction has gathered a table's keys, which may be none.
func (g *compactionGuard) beforeTable(by compactor, keys uint64) {
	g.mu.Lock()
	c := g.begun[by]
	if c == nil {
		c = &compaction{ended: make(chan struct{})}
		g.begun[by] = c
	}
	if keys > 0 {
		c.tables++
	}
	g.mu.Unlock()
	c.begin.Do(func() {
		g.turn.Lock()
		g.mu.Lock()
		defer g.mu.Unlock()
		g.current = c
		go g.watch(c)
	})
	if err := g.health.awaitRoom(); err != nil {
		g.health.halt(fmt.Errorf("compacting: %w", err))
	}
}

// watch turns a compaction that hangs, and would block all writes, into a failure. Badger
// deadlocks if one part of a compaction writes a dozen tables before the last has been started.
func (g *compactionGuard) watch(c *compaction) {
	for idle, seen := 0, 0; idle < stuckLooks; idle++ {
		select {
		case <-c.ended:
			return
		case <-time.After(lookInterval):
		}
		g.mu.Lock()
		tables := c.tables
		g.mu.Unlock()
		if tables != seen || checkRoom(g.health.dir) != nil {
			idle, seen = 0, tables
		}
	}
	g.health.fail(fmt.Errorf("a compaction has written no table in %v", stuckLooks*lookInterval))
}

// afterCompaction is also called for one that Badger gave up before it began.
func (g *compactionGuard) afterCompaction(by compactor, err error) {
	g.mu.Lock()
	c := g.begun[by]
	delete(g.begun, by)
	if c == nil {
		g.mu.Unlock()
		return
	}
	close(c.ended)
	if g.current = nil; err == nil && !c.committed {
		err = errUnwatched
	}
	g.mu.Unlock()
	if err != nil {
		g.health.halt(fmt.Errorf("compacting: %w", err))
	}
	g.turn.Unlock()
}

// commit returns only once the change is in the durable table list. It cannot
// return an error, upon which Badger would delete tables that a table list may name.
func (g *compactionGuard) commit(manifest *os.File) {
	if err := g.health.failure(); err != nil {
		g.health.halt(err)
	}
	added, removed, err := g.manifest.follow(manifest, g.tables)
	if err == nil && removed > 0 {
		err = g.checkCompaction(added)
	}
	if err == nil {
		err = g.tables.save(g.dir)
	}
	if err != nil {
		g.health.halt(err)
	}
}

func (g *compactionGuard) checkCompaction(tables int) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch c := g.current; {
	case c == nil || c.committed:
		return errUnwatched
	case c.tables != tables:
		return fmt.Errorf("a compaction could write only %d of its %d tables, and was abandoned", tables, c.tables)
	default:
		c.committed = true
		return nil
	}
}
