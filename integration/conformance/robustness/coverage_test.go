package robustness

import (
	"fmt"

	"go.etcd.io/etcd/tests/v3/robustness/model"
	"go.etcd.io/etcd/tests/v3/robustness/report"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// coverage counts what a round gave etcd's checks to judge. They would all pass on nothing.
type coverage struct {
	// operations were answered, and failedWrites have an unknown outcome.
	operations, failedWrites int
	// serializableReads is etcd's name for answered reads at a given revision.
	serializableReads            int
	watchEvents, progressNotices int
	compactions, splits, merges  int
}

// enough is the least that a round must cover.
var enough = coverage{operations: 1000, failedWrites: 1, serializableReads: 20, watchEvents: 1000, progressNotices: 10, compactions: 10, splits: 5, merges: 5}

// measure takes the progress notifications from the observer, because the traffic's watches are seldom idle.
func measure(reports []report.ClientReport, o *observer, cluster *harness.Cluster) coverage {
	reshapes := cluster.Reshapes()
	c := coverage{progressNotices: int(o.progressNotices.Load()), splits: reshapes.Splits, merges: reshapes.Merges}
	for request, response := range operations(reports) {
		if response.Error != "" {
			if !request.IsRead() {
				c.failedWrites++
			}
			continue
		}
		c.operations++
		if request.Type == model.Range && request.Range.Revision != 0 {
			c.serializableReads++
		}
		if response.Compact != nil {
			c.compactions++
		}
	}
	for response := range watchResponses(reports) {
		c.watchEvents += len(response.Events)
	}
	return c
}

func (c coverage) reaches(want coverage) bool {
	return c.operations >= want.operations && c.failedWrites >= want.failedWrites && c.serializableReads >= want.serializableReads &&
		c.watchEvents >= want.watchEvents && c.progressNotices >= want.progressNotices &&
		c.compactions >= want.compactions && c.splits >= want.splits && c.merges >= want.merges
}

func (c coverage) String() string {
	return fmt.Sprintf("%d operations, %d failed writes, %d serializable reads, %d watch events, %d progress notifications, %d compactions, %d splits, %d merges",
		c.operations, c.failedWrites, c.serializableReads, c.watchEvents, c.progressNotices, c.compactions, c.splits, c.merges)
}
