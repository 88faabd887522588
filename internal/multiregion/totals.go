package multiregion

import "github.com/hmetcd/hmetcd/internal/mvcc"

// Totals is what a node holds and has done.
type Totals struct {
	Operations
	Replicas, Leaders int
	// Bytes is the logical size of the replicas.
	Bytes int64
}

// Totals looks at every replica.
func (n *Node) Totals() Totals {
	t := Totals{Operations: n.driven.Operations}
	for _, r := range n.replicas {
		if r.state == nil || r.stopped {
			continue
		}
		t.Replicas++
		t.Bytes += r.state.usage().Bytes
		if r.leads() {
			t.Leaders++
		}
	}
	return t
}

// Regions is the number of regions in the directory.
func (l *Ledger) Regions() int {
	seen := map[RegionID]bool{}
	for _, d := range l.directory.Within(mvcc.Span{}) {
		seen[d.ID] = true
	}
	return len(seen)
}

// StoreCount is the number of stores that the cluster has, started or not.
func (l *Ledger) StoreCount() int { return len(l.stores) }
