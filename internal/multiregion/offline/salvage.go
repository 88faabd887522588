package offline

import (
	"bytes"
	"context"

	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/multiregion/replica"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// chunkBytes is how much CopyTo reads before it writes.
const chunkBytes = 4 << 20

// CatchUp has the replicas of a node that is cut off from the others apply all
// that a ledger proves to be committed, and returns their Progress. A split brings
// new replicas, so the caller repeats it, on the loop, until none is busy and
// progress stands still.
func CatchUp(replicas *replica.Set, l *ledger.Ledger) (progress raftimpl.Index, busy bool) {
	for _, receipt := range l.Watermarks(mvcc.Span{}) {
		replicas.ProveCommit(receipt.Region, receipt.Entry)
	}
	for _, region := range l.Directory(mvcc.Span{}) {
		replicas.ProveCommit(region.ID, region.Since)
	}
	return replicas.Progress()
}

// Salvage is what one node has of the cluster's keys, in its replicas and its tail together.
type Salvage struct {
	// Missing are the spans that the node cannot supply, in key order.
	Missing []mvcc.Span
	// SafePoint is the lowest revision at which all the other keys can be read.
	SafePoint mvcc.Revision

	data *local.Data
	tail *mvcc.Tail
	// certain is the last revision that is known to be committed. Above it the
	// replicas may hold another leader's changes than this node's journal does, so only the tail counts.
	certain mvcc.Revision
}

// NewSalvage finds out which keys a node's data can supply beneath a ledger's
// tail. committed and safePoint are the journal's. The node's loop must have stopped.
func NewSalvage(data *local.Data, l *ledger.Ledger, committed, safePoint mvcc.Revision) *Salvage {
	s := &Salvage{SafePoint: safePoint, data: data, tail: l.Tail, certain: committed}
	for _, receipt := range l.Watermarks(mvcc.Span{}) {
		s.certain = max(s.certain, receipt.Through)
	}
	for span, subrange := range data.Published().Within(mvcc.Span{}) {
		for part, need := range l.Dropped().Within(span) {
			switch last := len(s.Missing) - 1; {
			case subrange != nil && need <= subrange.Through && subrange.SafePoint <= s.certain:
				s.SafePoint = max(s.SafePoint, subrange.SafePoint)
			case last >= 0 && bytes.Equal(s.Missing[last].End, part.Start):
				s.Missing[last].End = part.End
			default:
				s.Missing = append(s.Missing, part)
			}
		}
	}
	return s
}

// CopyTo writes the history from SafePoint on into a new store's first generation. Missing must be empty.
func (s *Salvage) CopyTo(ctx context.Context, to *mvcc.Store) error {
	for span, subrange := range s.data.Published().Within(mvcc.Span{}) {
		through := min(subrange.Through, s.certain)
		export := s.data.Store().Export(mvcc.StoredSpan{Span: span, Generation: subrange.Generation}, s.SafePoint, through)
		for more := true; more; {
			var chunk wire.Writer
			var err error
			if more, err = export.Next(&chunk, chunkBytes); err != nil {
				return err
			}
			if err := writeChunk(ctx, to, chunk); err != nil {
				return err
			}
		}
		var chunk wire.Writer
		for w := range s.tail.Writes(span) {
			if w.Modified > through {
				w.KeyValue.Encode(&chunk)
			}
		}
		if err := writeChunk(ctx, to, chunk); err != nil {
			return err
		}
	}
	return nil
}

// writeChunk writes encoded versions into a store's first generation.
func writeChunk(ctx context.Context, to *mvcc.Store, chunk []byte) error {
	versions := mvcc.NewBatch(0)
	r := wire.NewReader(chunk)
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
