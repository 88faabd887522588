package cluster

import "github.com/hmetcd/hmetcd/internal/mvcc"

// passForFormat1 restarts a node without the record that says which generations are of format 1. It
// then takes all of them for that, and converts its replicas while the storm goes on.
func (w *world) passForFormat1() {
	n := pick(w.rand, w.nodes...)
	if n.run == nil || n.leaving {
		return
	}
	if _, err := n.platform.Store.SetRecords(mvcc.Record{Name: "f"}); err == nil && n.platform.Store.Flush() == nil {
		n.restart()
	}
}
