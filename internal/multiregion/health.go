package multiregion

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// ErrReseed is how a node stops when the driver has it give up its damaged
// store, to take all that it held from the others again.
var ErrReseed = fmt.Errorf("this node is to be refilled from the others: %w", mvcc.ErrDamaged)

// health is how far a piece can be trusted. The values are part of the peer protocol.
type health byte

const (
	sound health = iota
	// suspect shares its store with damage. A bad block can hide its neighbours' records.
	suspect
	damaged
)

// ailment is how far a node has come since it met damage. The values are part of the peer protocol.
type ailment byte

const (
	ailmentNone ailment = iota
	ailmentFound
	// ailmentAssessed has checked every replica since, so those not reported as damaged are whole.
	ailmentAssessed
	// ailmentReseeding has been ordered to reseed, and is stopping.
	ailmentReseeding
)

// condition is what a node says of itself with each answer.
type condition struct {
	ailment ailment
	// reseeded nodes have forgotten their tombstones, so only the driver may start replicas on them.
	reseeded bool
	// disputed says that a piece differs from its other copies, with no majority to say which is right.
	disputed bool
	// hasJournal says that the node has the journal's state, and badIndex that it cannot pass that on.
	hasJournal, badIndex bool
	// witnessed says that, since the damage was found, another voter has read its own copy of each region here.
	witnessed bool
}

func (c condition) encode(w *wire.Writer) {
	w.Byte(byte(c.ailment))
	for _, flag := range []bool{c.reseeded, c.disputed, c.hasJournal, c.badIndex, c.witnessed} {
		w.Bool(flag)
	}
}

func decodeCondition(r *wire.Reader) condition {
	return condition{ailment(r.Byte()), r.Bool(), r.Bool(), r.Bool(), r.Bool(), r.Bool()}
}

// wounds are the extents in which damage was met. They follow their keys through
// splits and merges, and a snapshot leaves them behind with their generation.
// They are not stored: a restart finds them again. Any goroutine may use them.
type wounds struct {
	mu          sync.Mutex // orders the changes
	generations atomic.Pointer[mvcc.SpanMap[mvcc.Generation]]
}

func (w *wounds) overlap(x mvcc.StoredSpan) bool {
	if generations := w.generations.Load(); generations != nil {
		for _, g := range generations.Within(x.Span) {
			if g == x.Generation {
				return true
			}
		}
	}
	return false
}

// add reports whether that is news.
func (w *wounds) add(x mvcc.StoredSpan) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.overlap(x) {
		return false
	}
	generations := mvcc.NewSpanMap(mvcc.Generation(0))
	if old := w.generations.Load(); old != nil {
		generations = old.Clone()
	}
	generations.Set(x.Span.Clone(), x.Generation)
	w.generations.Store(&generations)
	return true
}

func (n *Node) healthOf(p *piece) health {
	switch {
	case n.env.Store.Damage() == nil:
		return sound
	case n.wounds.overlap(p.StoredSpan):
		return damaged
	default:
		return suspect
	}
}

func (n *Node) isDamaged(s *state) bool {
	for _, p := range s.pieces {
		if n.healthOf(p) == damaged {
			return true
		}
	}
	return false
}

// wound notes damage in an extent. Any goroutine may call it.
func (n *Node) wound(x mvcc.StoredSpan, cause error) {
	if n.env.Store.NoteDamage(cause); !n.wounds.add(x) {
		return
	}
	n.env.Loop.Post(func() {
		for _, r := range n.owners.Within(x.Span) {
			if r != nil {
				n.reporter.note(r.id)
				n.env.Logger.Error("a replica is damaged", "region", r.id, "cause", cause)
				n.env.Trace.Emit(trace.Event{Kind: trace.ReplicaDamaged, Region: uint64(r.id)})
			}
		}
	})
}

// checkUsage finds records that are missing: what the log put into the piece must be there.
func (p *piece) checkUsage(found mvcc.Usage) error {
	if found.Keys != p.usage.Keys || found.Bytes != p.usage.Bytes || found.Dead != p.usage.Dead {
		return fmt.Errorf("found %d keys and %d bytes, %d of them dead, where the log put %d, %d and %d: %w",
			found.Keys, found.Bytes, found.Dead, p.usage.Keys, p.usage.Bytes, p.usage.Dead, mvcc.ErrDamaged)
	}
	return nil
}
