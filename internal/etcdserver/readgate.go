package etcdserver

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const expiryTick = 10 * loop.Grain

// readGate makes reads linearizable. Reads that arrive while a ReadIndex round
// is under way share the next one, and then wait until the journal has applied its index.
type readGate struct {
	env     multiregion.Env
	journal *journal.Journal

	// open says that the view is linearizable as it is: this member is the
	// only one, and answers no write before its view shows it.
	open atomic.Bool

	mu   sync.Mutex
	next *readRound // guarded by mu; nil while no read waits for one

	// The rest belongs to the loop.
	asking bool
	rounds []*readRound // started and not over, oldest first
}

type readRound struct {
	since time.Time
	index raftimpl.Index // zero until the leader has answered
	done  chan struct{}
	err   error // set before done is closed
}

func newReadGate(env multiregion.Env, j *journal.Journal) *readGate {
	g := &readGate{env: env, journal: j}
	loop.Every(env.Loop, expiryTick, g.expire)
	return g
}

// pass returns a view with every write that was answered, by any member, before the call.
func (g *readGate) pass(ctx context.Context, stopped <-chan struct{}) (*journal.View, error) {
	if g.open.Load() {
		return g.journal.View(), nil
	}
	round := g.join()
	select {
	case <-round.done:
		return g.journal.View(), round.err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-stopped:
		return nil, ErrStopped
	}
}

// join returns a round that has not started yet.
func (g *readGate) join() *readRound {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.next == nil {
		g.next = &readRound{since: g.env.Loop.Now(), done: make(chan struct{})}
		g.env.Loop.Post(g.ask)
	}
	return g.next
}

// takeNext closes the next round to further reads, if it is due.
func (g *readGate) takeNext(due func(*readRound) bool) *readRound {
	g.mu.Lock()
	defer g.mu.Unlock()
	round := g.next
	if round == nil || !due(round) {
		return nil
	}
	g.next, g.rounds = nil, append(g.rounds, round)
	return round
}

func (g *readGate) ask() {
	round := g.takeNext(func(*readRound) bool { return !g.asking })
	if round == nil {
		return
	}
	g.asking = true
	g.journal.Group().ReadIndex(func(index raftimpl.Index) {
		round.index, g.asking = index, false
		g.applied()
		g.ask()
	})
}

// applied is told when the journal's view or status has changed.
func (g *readGate) applied() {
	view, status := g.journal.View(), g.journal.Group().Status()
	g.open.Store(len(view.Members) == 1 && status.Leader == g.env.Self && view.Applied.Term == status.Term)
	g.end(nil, func(r *readRound) bool { return r.index != 0 && r.index <= view.Applied.Index })
}

func (g *readGate) expire() {
	overdue := func(r *readRound) bool { return g.env.Loop.Now().Sub(r.since) > requestTimeout(g.env) }
	g.takeNext(overdue)
	g.end(ErrTimeout, overdue)
}

func (g *readGate) end(err error, over func(*readRound) bool) {
	g.rounds = slices.DeleteFunc(g.rounds, func(r *readRound) bool {
		if !over(r) {
			return false
		}
		r.err = err
		close(r.done)
		return true
	})
}
