package engine

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine/badgerhook"
)

// A compaction is stuck if it gathers no table in so many looks. They are
// counted, not timed, so that a process that was frozen is not blamed.
const (
	stuckLooks   = 30
	lookInterval = 10 * time.Second
)

var errUnwatched = errors.New("a compaction could not be checked")

// compactionGuard finds out whether a compaction has written all its tables.
//
// When a compaction cannot create or sync a table, Badger drops the error, and
// would replace the inputs with whatever other tables it has made. It does log
// each table beforehand. So the compaction guard counts those, and lets a compaction
// through only if it names as many. A change does not say whose it is, which is
// why compactions take turns; each still works on several tables at once.
type compactionGuard struct {
	health *health

	// turn is held for the compaction under way.
	turn    sync.Mutex
	mu      sync.Mutex
	current *compaction
	// begun holds the current compaction, and those that wait for their turn.
	begun map[badgerhook.Compactor]*compaction
}

type compaction struct {
	begin sync.Once
	ended chan struct{}
	// These are guarded by compactionGuard.mu.
	tables    int
	committed bool
}

// TableGathered implements badgerhook.Observer.
func (g *compactionGuard) TableGathered(by badgerhook.Compactor, keys uint64) {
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

// CompactionEnded implements badgerhook.Observer.
func (g *compactionGuard) CompactionEnded(by badgerhook.Compactor, err error) {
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

// checkCompaction is given the number of tables that the current compaction is about to add.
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
