package ledger

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// TailLimit is the memory of the tail from which a member stops keeping shipped
// changes for a local replica that lags. It then reads that span from another node.
const TailLimit = 128 << 20

// LocalReplicas is what a Trimmer needs of the replicas on its own node.
type LocalReplicas interface {
	// ProveCommit tells the replica of a region, if there is one, that an entry of its log is committed.
	ProveCommit(multiregion.RegionID, raftimpl.Position)
	// Reached returns the revision through which the local data in span holds every change, and at most limit.
	Reached(span mvcc.Span, limit mvcc.Revision) mvcc.Revision
}

// Trimmer drops changes from a member's tail once their regions have committed
// them and the member's own replicas hold them. Waiting for those replicas keeps
// the member's reads local. It lives on the loop.
type Trimmer struct {
	replicas LocalReplicas
	// due are the spans in which the tail may have changes at or below the
	// watermark, oldest first. isDue has the same spans.
	due   []mvcc.Span
	isDue map[spanKey]bool
}

type spanKey struct{ start, end string }

func keyOf(s mvcc.Span) spanKey { return spanKey{string(s.Start), string(s.End)} }

// NewTrimmer returns a Trimmer that keeps in step with a node's replicas.
func NewTrimmer(replicas LocalReplicas) *Trimmer {
	return &Trimmer{replicas: replicas, isDue: map[spanKey]bool{}}
}

// Loaded must be told of a ledger that came from a checkpoint or a snapshot. Its
// tail lacks the changes at or below the watermarks, so the replicas have to get that far.
func (t *Trimmer) Loaded(l *Ledger) {
	for _, receipt := range l.watermarks.Within(mvcc.Span{}) {
		t.replicas.ProveCommit(receipt.Region, receipt.Entry)
	}
}

// Applied must be told of each update that the ledger takes.
func (t *Trimmer) Applied(u Update) {
	raised, ok := u.(RaiseWatermark)
	if !ok {
		return
	}
	t.replicas.ProveCommit(raised.Receipt.Region, raised.Receipt.Entry)
	if key := keyOf(raised.Span); !t.isDue[key] {
		t.due = append(t.due, raised.Span)
		t.isDue[key] = true
	}
}

// Trim drops what it can, and reports whether that changed the ledger.
func (t *Trimmer) Trim(l *Ledger) (changed bool) {
	if len(t.due) == 0 {
		return false
	}
	l.dropped = l.dropped.Clone()
	t.due = slices.DeleteFunc(t.due, func(span mvcc.Span) bool {
		finished := true
		for part, receipt := range l.watermarks.Within(span) {
			through := receipt.Through
			if l.Tail.Memory() < TailLimit {
				through = t.replicas.Reached(part, through)
			}
			changed = drop(l, part, through) || changed
			finished = finished && through == receipt.Through
		}
		if finished {
			delete(t.isDue, keyOf(span))
		}
		return finished
	})
	return changed
}

// drop takes a span's changes through a revision out of the tail. l.dropped must not be shared.
func drop(l *Ledger, span mvcc.Span, through mvcc.Revision) (changed bool) {
	uniform := true
	for part, dropped := range l.dropped.Within(span) {
		if dropped < through {
			l.dropped.Set(part, through)
			changed = true
		}
		uniform = uniform && dropped <= through
	}
	if uniform {
		// This joins the parts into one.
		l.dropped.Set(span, through)
	}
	if changed {
		l.Tail.Drop(span, through)
	}
	return changed
}
