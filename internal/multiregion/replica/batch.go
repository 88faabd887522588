package replica

import (
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// applyBatch writes the journal's changes to the store, and raises the replica's
// watermark. Writes that the replica holds already are skipped, so a batch may be repeated.
func applyBatch(r *replica, b *multiregion.Batch, at raftimpl.Position) {
	if r.state.frozen {
		// This need store nothing, unlike the refusal below: the merge ends by removing the log, or with a rollback that is stored.
		r.skip(at, multiregion.ResultRefused)
		return
	}
	next := r.state.after(at)
	if b.Epoch != r.state.Epoch || leavesGap(b, r.state.subranges) {
		// The state is stored even so. A log is cut only at a stored state, and this
		// large entry may stay the log's last for good, as it can after a split.
		r.persistState(transition{next: next, code: multiregion.ResultRefused})
		return
	}
	data := r.config.Data
	// A safe point frees space only once it is flushed, and a replica that is not durable can neither merge nor move.
	routine := r.isDurable() && b.To.SafePoint <= r.state.subranges.SafePoint()
	r.persist(transition{next: next, routine: routine}, func() (_ engine.Ticket, err error) {
		if next.subranges, err = local.Write(data, next.subranges, b.Writes, b.To); err != nil {
			return 0, fmt.Errorf("region %d: %w", next.ID, err)
		}
		return data.Store().SetRecords(next.record())
	})
}

// leavesGap reports whether the batch starts beyond what one of the subranges holds.
func leavesGap(b *multiregion.Batch, subranges local.Subranges) bool {
	return slices.ContainsFunc(subranges, func(s *local.Subrange) bool {
		return slices.ContainsFunc(b.From, func(from multiregion.SpanRevision) bool {
			return from.Through > s.Through && from.Span.Overlaps(s.Span)
		})
	})
}
