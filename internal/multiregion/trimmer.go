package multiregion

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Trimmer drops from a member's tail what the regions have committed and the
// member's own replicas hold. It lives on the loop.
type Trimmer struct {
	node *Node
	// due are the spans whose tail may have something below the watermark, oldest first.
	due   []mvcc.Span
	isDue map[spanKey]bool
}

type spanKey struct{ start, end string }

func keyOf(s mvcc.Span) spanKey { return spanKey{string(s.Start), string(s.End)} }

// NewTrimmer trims in step with the replicas of node.
func NewTrimmer(node *Node) *Trimmer { return &Trimmer{node: node, isDue: map[spanKey]bool{}} }

// Loaded is told of a ledger that came from a checkpoint or a snapshot.
func (t *Trimmer) Loaded(l *Ledger) {
	for _, rc := range l.watermarks.Within(mvcc.Span{}) {
		t.node.proveCommit(rc)
	}
}

// Applied is told of each update that the ledger took.
func (t *Trimmer) Applied(u Update) {
	if m, ok := u.(watermarkUpdate); ok {
		t.node.proveCommit(m.receipt)
		if key := keyOf(m.span); !t.isDue[key] {
			t.due, t.isDue[key] = append(t.due, m.span), true
		}
	}
}

// Trim reports whether it changed the ledger.
func (t *Trimmer) Trim(l *Ledger) (changed bool) {
	if len(t.due) == 0 {
		return false
	}
	l.dropped = l.dropped.Clone()
	t.due = slices.DeleteFunc(t.due, func(span mvcc.Span) bool {
		finished := true
		for part, rc := range l.watermarks.Within(span) {
			through := rc.Through
			if l.Tail.Memory() < tailLimit {
				through = min(through, t.node.reached(part, through))
			}
			changed = l.drop(part, through) || changed
			finished = finished && through == rc.Through
		}
		if finished {
			delete(t.isDue, keyOf(span))
		}
		return finished
	})
	return changed
}

func (l *Ledger) drop(span mvcc.Span, through mvcc.Revision) (changed bool) {
	even := true
	for part, dropped := range l.dropped.Within(span) {
		if dropped < through {
			l.dropped.Set(part, through)
			changed = true
		}
		even = even && dropped <= through
	}
	if even {
		l.dropped.Set(span, through)
	}
	if changed {
		l.Tail.Drop(span, through)
	}
	return changed
}
