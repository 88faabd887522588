// Package retention is a member's say in when compacted versions are discarded.
// The leader moves the GC safe point by itself, some time after a compaction. A
// member can keep it back while it takes a snapshot (Holds), and can bring it
// forward to free space (Releaser). The package knows nothing of how versions are stored.
package retention

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/leader"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// holdTick is how often a member repeats its holds. The leader forgets those that are not repeated.
const holdTick = time.Second

// Holds tells the leader which old versions this member needs. It lives on the
// loop, but any goroutine may call Hold.
type Holds struct {
	loop     loop.Loop
	announce func(leader.SafePointNotice)
	held     []mvcc.Revision // one for each snapshot that is being taken
}

// NewHolds is called before the loop runs. announce sends a notice to the leader.
func NewHolds(l loop.Loop, announce func(leader.SafePointNotice)) *Holds {
	h := &Holds{loop: l, announce: announce}
	loop.Every(l, holdTick, func() {
		if len(h.held) > 0 {
			h.notify(0)
		}
	})
	return h
}

// Hold keeps the cluster from discarding the versions that a read at rev sees, until release is called.
func (h *Holds) Hold(rev mvcc.Revision) (release func()) {
	h.loop.Post(func() {
		h.held = append(h.held, rev)
		h.notify(0)
	})
	return func() {
		h.loop.Post(func() {
			i := slices.Index(h.held, rev)
			h.held = slices.Delete(h.held, i, i+1)
			h.notify(0)
		})
	}
}

// notify announces the lowest hold. unused is a revision below which no request on any member reads, or zero.
func (h *Holds) notify(unused mvcc.Revision) {
	h.announce(leader.SafePointNotice{Held: slices.Min(append(h.held, leader.Unheld)), Unused: unused})
}
