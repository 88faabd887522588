package multiregion

import (
	"bytes"
	"errors"
	"slices"

	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// split gives the keys from key on to a new region. No data moves: both halves
// go on using the same generation.
type split struct {
	epoch Epoch
	// key is empty, before the command is logged, for the leader to find the middle.
	key   []byte
	child RegionID
	now   int64 // Unix milliseconds
}

func (c split) encode(w *wire.Writer) {
	w.Byte(commandSplit)
	c.epoch.encode(w)
	w.Bytes(c.key)
	w.Uint(uint64(c.child))
	w.Int(c.now)
}

// survey is a split that waits for its key.
type survey struct {
	split
	caller caller
}

func (c split) propose(r *replica, who caller) {
	switch {
	case len(c.key) > 0:
		r.log(who, encodeCommand(c))
	case c.epoch != r.state.Epoch:
		r.reply(who, result{fate: refused})
	case r.survey == nil:
		r.survey = &survey{c, who}
		r.findMiddle()
	case r.survey.epoch == c.epoch:
		// A long search outlasts the attempt that began it, so the latest gets its result.
		*r.survey = survey{c, who}
	default:
		r.reply(who, result{fate: unanswered})
	}
}

func (r *replica) findMiddle() {
	s, env := r.state, r.node.env
	var key []byte
	env.FlushTracker.Run("finding a region's middle", func() (err error) {
		if key, err = s.middle(env.Store); errors.Is(err, mvcc.ErrDamaged) {
			key, err = nil, nil
		}
		return err
	}, func() {
		waiting := r.survey
		if r.survey, waiting.key = nil, key; len(key) == 0 {
			r.reply(waiting.caller, result{fate: indivisible})
			return
		}
		r.log(waiting.caller, encodeCommand(waiting.split))
	})
}

// middle returns the key that divides the bytes most evenly with some on each
// side, or nil. All versions of a key count together.
func (s *state) middle(store *mvcc.Store) (best []byte, err error) {
	total, before := s.usage().Bytes, int64(0)
	for _, p := range s.pieces {
		found := false
		err := store.MeasureKeys(p.StoredSpan, p.Compacted, p.Through, func(key []byte, u mvcc.Usage) bool {
			if before > 0 {
				best = append(best[:0], key...)
			}
			// The next key is a better place only if most of this one lies before the middle.
			found = before > 0 && 2*before+u.Bytes >= total
			before += u.Bytes
			return !found
		})
		if err != nil || found {
			return best, err
		}
	}
	return best, nil
}

func (c split) apply(r *replica, at raftimpl.Position) {
	s, n := r.state, r.node
	if c.epoch != s.Epoch || s.merge != 0 || !s.Span.Contains(c.key) || bytes.Equal(c.key, s.Span.Start) {
		r.skip(at, refused)
		return
	}
	left := s.nextEpoch(at)
	left.Epoch.Version++
	left.SplitAt = c.now
	right := left.nextEpoch(Origin)
	right.ID, right.Span.Start, left.Span.End = c.child, c.key, c.key

	// Neither half can merge or move before a restart would find both.
	r.lastSplit = at.Index
	n.env.FlushTracker.FlushSoon()
	child := n.reserveChild(c.child, s.serial)
	t := transition{next: left, event: trace.ReplicaSplit, born: right.Descriptor, flushed: func() { n.erase(right) }}
	if child != nil {
		var releaseSafePoint func()
		t.stored = func() {
			releaseSafePoint = n.env.FlushTracker.Hold(right.safePoint())
			child.initialize(right, r.leads())
		}
		t.flushed = func() { child.flushed(Origin.Index, releaseSafePoint) }
	}
	r.commit(t, func() (engine.Ticket, error) {
		if err := n.dividePieces(left, right); err != nil {
			return 0, err
		}
		if child == nil {
			return n.env.Store.SetRecords(left.record())
		}
		return n.env.Store.SetRecords(left.record(), right.record())
	})
}

// dividePieces deals out the pieces, which both halves start with all of.
func (n *Node) dividePieces(left, right *state) (err error) {
	store, key := n.env.Store, right.Span.Start
	i := slices.IndexFunc(left.pieces, func(p *piece) bool { return p.Span.Contains(key) })
	left.pieces, right.pieces = slices.Clone(left.pieces[:i]), slices.Clone(right.pieces[i:])
	whole := right.pieces[0]
	if bytes.Equal(whole.Span.Start, key) {
		return nil
	}
	low, high := *whole, *whole
	low.Span.End, high.Span.Start = key, key
	low.resetCaches(store)
	high.resetCaches(store)
	if low.usage, err = store.Measure(low.StoredSpan, low.Compacted, low.Through); errors.Is(err, mvcc.ErrDamaged) {
		n.wound(whole.StoredSpan, err)
		err = nil
	}
	// The upper half keeps the whole's Garbage, which at worst costs one needless measuring.
	high.usage.Bytes -= low.usage.Bytes
	high.usage.Keys -= low.usage.Keys
	high.usage.Dead -= low.usage.Dead
	left.pieces, right.pieces[0] = append(left.pieces, &low), &high
	return err
}

// reserveChild returns the replica that a split is to fill, which may have
// voted already. It returns nil if the child has since come here by snapshot,
// or come and gone: this half of the parent's data is then out of date.
func (n *Node) reserveChild(id RegionID, serial raftimpl.Serial) *replica {
	child := n.replicas[id]
	if child == nil && serial >= n.tombstones[id] {
		child = n.start(id, serial, nil)
	}
	if child == nil || child.serial != serial || child.state != nil || child.busy {
		return nil
	}
	child.busy = true
	return child
}

func (r *replica) initialize(s *state, campaign bool) {
	r.busy = false
	r.node.publish(r, s)
	r.group.Initialize(s.progress())
	if campaign {
		r.group.Campaign()
	}
}
