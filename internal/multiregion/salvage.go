package multiregion

import (
	"bytes"
	"context"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const salvageChunkBytes = 4 << 20

// CatchUp has the replicas of a node that is cut off apply all that a ledger
// proves to be committed. A split brings new replicas, so the caller repeats it
// until nothing is busy and progress stands still.
func (n *Node) CatchUp(l *Ledger) (progress raftimpl.Index, busy bool) {
	for _, rc := range l.watermarks.Within(mvcc.Span{}) {
		n.proveCommit(rc)
	}
	for _, d := range l.directory.Within(mvcc.Span{}) {
		n.proveCommit(receipt{region: d.ID, proof: d.Since})
	}
	for _, r := range n.replicas {
		if busy = busy || r.busy && !r.stopped; r.state != nil {
			progress += r.state.applied.Index
		}
	}
	return progress, busy
}

// StoreIDs lists the stores.
func (l *Ledger) StoreIDs() (ids []raftimpl.NodeID) {
	for _, s := range l.stores {
		ids = append(ids, s.ID)
	}
	return ids
}

// Salvage is what one node has of the keys, once its loop has stopped.
type Salvage struct {
	// Missing are the spans that it cannot supply, in order.
	Missing []mvcc.Span
	// SafePoint is the lowest revision that all the others can be read at.
	SafePoint mvcc.Revision

	node *Node
	tail *mvcc.Tail
	// certain is the last revision known to be committed. Above it the replicas
	// may have another leader's changes than the journal has, and only the tail counts.
	certain mvcc.Revision
}

// Salvage surveys the replicas beneath a ledger's tail.
func (n *Node) Salvage(l *Ledger, committed, safePoint mvcc.Revision) *Salvage {
	s := &Salvage{SafePoint: safePoint, node: n, tail: l.Tail, certain: committed}
	for _, rc := range l.watermarks.Within(mvcc.Span{}) {
		s.certain = max(s.certain, rc.Through)
	}
	for span, p := range n.local.Load().Within(mvcc.Span{}) {
		for part, need := range l.dropped.Within(span) {
			switch last := len(s.Missing) - 1; {
			case p != nil && need <= p.Through && p.SafePoint <= s.certain:
				s.SafePoint = max(s.SafePoint, p.SafePoint)
			case last >= 0 && bytes.Equal(s.Missing[last].End, part.Start):
				s.Missing[last].End = part.End
			default:
				s.Missing = append(s.Missing, part)
			}
		}
	}
	return s
}

// CopyTo writes the history from SafePoint on into a new store's first generation. No span may be missing.
func (s *Salvage) CopyTo(ctx context.Context, to *mvcc.Store) error {
	for span, p := range s.node.local.Load().Within(mvcc.Span{}) {
		through := min(p.Through, s.certain)
		export := s.node.env.Store.Export(mvcc.StoredSpan{Span: span, Generation: p.Generation}, s.SafePoint, through)
		for more := true; more; {
			var chunk wire.Writer
			var err error
			if more, err = export.Next(&chunk, salvageChunkBytes); err != nil {
				return err
			}
			if err := plant(ctx, to, chunk); err != nil {
				return err
			}
		}
		var chunk wire.Writer
		for w := range s.tail.Writes(span) {
			if w.Modified > through {
				w.KeyValue.Encode(&chunk)
			}
		}
		if err := plant(ctx, to, chunk); err != nil {
			return err
		}
	}
	return nil
}

func plant(ctx context.Context, to *mvcc.Store, chunk []byte) error {
	versions, r := mvcc.NewBatch(0, int64(len(chunk))), wire.NewReader(chunk)
	for r.More() {
		versions.Add(mvcc.FirstGeneration, new(mvcc.DecodeKeyValue(r)))
	}
	if err := r.Finish(); err != nil {
		return err
	}
	if err := to.Write(versions); err != nil {
		return err
	}
	return ctx.Err()
}
