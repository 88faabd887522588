// Package readindex makes reads linearizable, with Raft's ReadIndex. It batches
// a member's waiting reads into rounds, and ends a round once the journal has
// applied the index that the leader confirmed for it. It knows nothing of keys.
package readindex

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const expiryTick = 10 * loop.Grain

// Batcher keeps at most one ReadIndex request under way. Reads that arrive
// meanwhile cannot use its answer, which may be older than they are, so they
// share the next round.
type Batcher struct {
	loop      loop.Loop
	readIndex func(confirmed func(raftimpl.Index))
	timeout   time.Duration

	// unneeded is set while the member's view is linearizable as it is.
	unneeded atomic.Bool

	mu   sync.Mutex
	next *Round // guarded by mu; nil while no read waits for a new round

	// The rest belongs to the loop.
	applied raftimpl.Index
	asking  bool
	started []*Round // those that have not ended, oldest first
}

// Round is one ReadIndex request, and the reads that share it.
type Round struct {
	created  time.Time
	index    raftimpl.Index // zero until the leader has answered
	done     chan struct{}
	timedOut bool // set before done is closed
}

// Done is closed when the round has ended.
func (r *Round) Done() <-chan struct{} { return r.done }

// TimedOut reports whether the round ended before the journal had caught up. It is valid once Done is closed.
func (r *Round) TimedOut() bool { return r.timedOut }

// New is called before the loop runs. readIndex asks the journal's leader for its
// commit index, and must keep asking until it can call confirmed, on the loop. A
// round that is older than timeout ends as timed out, but its request stays under way.
func New(l loop.Loop, readIndex func(confirmed func(raftimpl.Index)), timeout time.Duration) *Batcher {
	b := &Batcher{loop: l, readIndex: readIndex, timeout: timeout}
	loop.Every(l, expiryTick, b.expire)
	return b
}

// Join returns a round that has not started yet. Once that is done, the member's
// view has every write that any member answered before the call. Join returns
// nil if the view has them already. Any goroutine may call it.
func (b *Batcher) Join() *Round {
	if b.unneeded.Load() {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = &Round{created: b.loop.Now(), done: make(chan struct{})}
		b.loop.Post(b.ask)
	}
	return b.next
}

// Applied is told, on the loop, how far the journal has applied. leadsAlone says
// that this member is the only one, leads, and has applied an entry of its own
// term. It then answers no write before its view shows it, and reads need no round.
func (b *Batcher) Applied(index raftimpl.Index, leadsAlone bool) {
	b.applied = index
	b.unneeded.Store(leadsAlone)
	b.endApplied()
}

// Waiting reports, on the loop, whether any read waits for the journal.
func (b *Batcher) Waiting() bool { return len(b.started) > 0 }

func (b *Batcher) ask() {
	round := b.startNext(func(*Round) bool { return !b.asking })
	if round == nil {
		return
	}
	b.asking = true
	b.readIndex(func(index raftimpl.Index) {
		round.index = index
		b.asking = false
		b.endApplied()
		b.ask()
	})
}

// startNext closes the next round to further reads and returns it, if there is one and it is due.
func (b *Batcher) startNext(due func(*Round) bool) *Round {
	b.mu.Lock()
	defer b.mu.Unlock()
	round := b.next
	if round == nil || !due(round) {
		return nil
	}
	b.next = nil
	b.started = append(b.started, round)
	return round
}

func (b *Batcher) endApplied() {
	b.end(false, func(r *Round) bool { return r.index != 0 && r.index <= b.applied })
}

// expire ends the rounds that are overdue, also one that never got its turn to ask.
func (b *Batcher) expire() {
	overdue := func(r *Round) bool { return b.loop.Now().Sub(r.created) > b.timeout }
	b.startNext(overdue)
	b.end(true, overdue)
}

func (b *Batcher) end(timedOut bool, over func(*Round) bool) {
	b.started = slices.DeleteFunc(b.started, func(r *Round) bool {
		if !over(r) {
			return false
		}
		r.timedOut = timedOut
		close(r.done)
		return true
	})
}
