package watch

import (
	"bytes"
	"cmp"
	"math/rand/v2"
)

// interval is a node of an interval tree, which is a treap of spans ordered by their
// start. Its random priorities keep it shallow whatever clients ask for, and have no
// effect on the order of matches. The nil tree is empty.
type interval struct {
	*entry
	priority    uint64
	left, right *interval
	// maxEnd is the highest end of a span in the subtree. Empty means no bound.
	maxEnd []byte
}

func newInterval(e *entry) *interval {
	return &interval{entry: e, priority: rand.Uint64(), maxEnd: e.span.End}
}

func (e *entry) before(other *entry) bool {
	return cmp.Or(bytes.Compare(e.span.Start, other.span.Start), cmp.Compare(e.serial, other.serial)) < 0
}

// refreshed returns n, with maxEnd brought up to date after a change of children.
func (n *interval) refreshed() *interval {
	n.maxEnd = n.span.End
	for _, child := range [...]*interval{n.left, n.right} {
		if child != nil && len(n.maxEnd) > 0 && child.reaches(n.maxEnd) {
			n.maxEnd = child.maxEnd
		}
	}
	return n
}

// reaches reports whether some span in the subtree ends after key.
func (n *interval) reaches(key []byte) bool {
	return len(n.maxEnd) == 0 || bytes.Compare(key, n.maxEnd) < 0
}

func (n *interval) with(added *interval) *interval {
	below, above := n.split(added.entry)
	return join(join(below, added), above)
}

// without returns the tree without e, which must be in it.
func (n *interval) without(e *entry) *interval {
	switch {
	case n.entry == e:
		return join(n.left, n.right)
	case e.before(n.entry):
		n.left = n.left.without(e)
	default:
		n.right = n.right.without(e)
	}
	return n.refreshed()
}

func (n *interval) split(at *entry) (below, above *interval) {
	if n == nil {
		return nil, nil
	}
	if n.before(at) {
		n.right, above = n.right.split(at)
		return n.refreshed(), above
	}
	below, n.left = n.left.split(at)
	return below, n.refreshed()
}

func join(below, above *interval) *interval {
	switch {
	case below == nil || above == nil:
		return cmp.Or(below, above)
	case below.priority > above.priority:
		below.right = join(below.right, above)
		return below.refreshed()
	}
	above.left = join(below, above.left)
	return above.refreshed()
}

func (n *interval) match(key []byte, visit func(*subscription)) {
	for ; n != nil && n.reaches(key); n = n.right {
		n.left.match(key, visit)
		if bytes.Compare(key, n.span.Start) < 0 {
			return
		}
		if n.span.Contains(key) {
			visit(n.sub)
		}
	}
}
