package multiregion

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// batch is a region's share of the tail.
type batch struct {
	epoch Epoch
	// from is the revision that each part of the span must have reached
	// already. The parts differ only after a merge.
	from []spanAt
	to   Watermark
	// writes are those in (from, to.Through], by key and then oldest first:
	// a version written beneath a tombstone that has been purged would revive its key.
	writes []mvcc.Write
}

type spanAt struct {
	span mvcc.Span
	at   mvcc.Revision
}

func (b *batch) encode(w *wire.Writer) {
	w.Byte(commandBatch)
	b.epoch.encode(w)
	w.Count(len(b.from))
	for _, f := range b.from {
		f.span.Encode(w)
		f.at.Encode(w)
	}
	b.to.encode(w)
	mvcc.EncodeWrites(w, b.writes)
}

func decodeBatch(r *wire.Reader) *batch {
	b := &batch{epoch: decodeEpoch(r)}
	for range r.Count() {
		b.from = append(b.from, spanAt{mvcc.DecodeSpan(r), mvcc.DecodeRevision(r)})
	}
	b.to, b.writes = decodeWatermark(r), mvcc.DecodeWrites(r)
	return b
}

func (b *batch) apply(r *replica, at raftimpl.Position) {
	if r.state.frozen {
		r.skip(at, refused)
		return
	}
	next, store := r.state.after(at), r.node.env.Store
	if b.epoch != r.state.Epoch || b.leavesGap(r.state) {
		// The log is cut only at a stored state, and this may be its last entry for good, as after a split.
		r.commitState(transition{next: next, fate: refused})
		return
	}
	r.commit(transition{next: next}, func() (engine.Ticket, error) {
		rest := b.writes
		for i, old := range next.pieces {
			n := len(rest)
			if end := old.Span.End; len(end) > 0 {
				n, _ = slices.BinarySearchFunc(rest, end, func(w mvcc.Write, key []byte) int { return bytes.Compare(w.Key, key) })
			}
			var err error
			if next.pieces[i], err = old.take(r.node, rest[:n], b.to); err != nil {
				return 0, fmt.Errorf("region %d: %w", next.ID, err)
			}
			rest = rest[n:]
		}
		next.joinPieces(store)
		return store.SetRecords(next.record())
	})
}

func (b *batch) leavesGap(s *state) bool {
	return slices.ContainsFunc(s.pieces, func(p *piece) bool {
		return slices.ContainsFunc(b.from, func(f spanAt) bool { return f.at > p.Through && f.span.Overlaps(p.Span) })
	})
}

// take stores the writes that the piece does not hold yet, compacts if to asks
// for it, and returns the piece that results.
func (p piece) take(n *Node, writes []mvcc.Write, to Watermark) (*piece, error) {
	store := n.env.Store
	writes = slices.DeleteFunc(writes, func(w mvcc.Write) bool { return w.Modified <= p.Through })
	if len(writes) > 0 {
		var added mvcc.Usage
		for i := range writes {
			added.Note(&writes[i])
		}
		versions := mvcc.NewBatch(len(writes), added.Bytes)
		for i := range writes {
			versions.Add(p.Generation, &writes[i].KeyValue)
		}
		if err := store.Write(versions); err != nil {
			return nil, err
		}
		p.usage.Add(added)
	}
	watermark := p.raised(to)
	p.garbage.note(writes, p.Through, watermark.Through)
	p.Watermark = watermark
	p.counter.Note(writes, p.Through)

	if p.usage.Garbage == 0 || p.usage.Garbage > p.Compacted || n.healthOf(&p) == damaged {
		return &p, nil
	}
	if usage, known := p.garbage.compact(p.usage, p.Compacted); known {
		p.usage = usage
		return &p, nil
	}
	usage, err := store.Measure(p.StoredSpan, p.Compacted, p.Through)
	if err == nil && usage.Keys != p.usage.Keys {
		err = fmt.Errorf("found %d keys where the log put %d: %w", usage.Keys, p.usage.Keys, mvcc.ErrDamaged)
	}
	if errors.Is(err, mvcc.ErrDamaged) {
		n.wound(p.StoredSpan, err)
		return &p, nil
	}
	p.usage = usage
	return &p, err
}
