package multiregion

import "github.com/hmetcd/hmetcd/internal/mvcc"

// Holdings sums up a node's replicas.
type Holdings struct {
	// Bytes and Keys are what the regions' last compactions left, and all since.
	Bytes, Keys int64
	// Compacted is the highest that any replica has taken.
	Compacted mvcc.Revision
	// Any is false on a node without replicas.
	Any bool
}

// Holdings may be called by any goroutine.
func (n *Node) Holdings() (h Holdings) {
	for _, p := range n.local.Load().Within(mvcc.Span{}) {
		if p != nil {
			h = Holdings{h.Bytes + p.usage.Bytes, h.Keys + p.usage.Keys, max(h.Compacted, p.Compacted), true}
		}
	}
	return h
}
