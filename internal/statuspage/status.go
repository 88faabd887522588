package statuspage

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/hmetcd/hmetcd/internal/display"
	"github.com/hmetcd/hmetcd/internal/etcdserver"
	"github.com/hmetcd/hmetcd/internal/etcdserver/admin"
	"github.com/hmetcd/hmetcd/internal/etcdserver/service"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// status is what the page shows. It is private to the page, which comes in the
// same binary. Nodes' IDs and revisions are text, since JavaScript's numbers would round them.
type status struct {
	Now       time.Time `json:"now"`
	Cluster   string    `json:"cluster"`
	Self      string    `json:"self"`
	Leader    string    `json:"leader"`
	Revision  int64     `json:"revision,string"`
	Compacted int64     `json:"compacted,string"`
	Bytes     int64     `json:"bytes"`
	Alarms    []alarm   `json:"alarms"`
	Reads     latencies `json:"reads"`
	Writes    latencies `json:"writes"`
	Nodes     []node    `json:"nodes"`

	// FromLeader says that the leader has answered. Without that there are no regions or events, and nodes have only names.
	FromLeader bool     `json:"fromLeader"`
	Regions    []region `json:"regions"`
	Events     []event  `json:"events"`
}

type alarm struct {
	Node string `json:"node"`
	Kind string `json:"kind"`
}

// latencies counts, in Within[i], the calls that took at most FirstMillis<<i.
type latencies struct {
	FirstMillis float64  `json:"firstMillis"`
	Within      []uint64 `json:"within"`
	Count       uint64   `json:"count"`
}

type node struct {
	ID         string         `json:"id"`
	Name       string         `json:"name"`
	Role       string         `json:"role"`
	Health     string         `json:"health"`
	Address    string         `json:"address"`
	JournalLag raftimpl.Index `json:"journalLag"`
	RegionLag  raftimpl.Index `json:"regionLag"`
	Replicas   int            `json:"replicas"`
	Leaders    int            `json:"leaders"`
	Bytes      int64          `json:"bytes"`
}

// region ends where the next starts. It names nodes by their places in the list, and no leader by -1.
type region struct {
	ID       multiregion.RegionID    `json:"id"`
	Start    string                  `json:"start"`
	State    multiregion.RegionState `json:"state"`
	Leader   int                     `json:"leader"`
	Replicas []int                   `json:"replicas"`
	Bytes    int64                   `json:"bytes"`
	Keys     int64                   `json:"keys"`
}

type event struct {
	At     time.Time             `json:"at"`
	Kind   multiregion.EventKind `json:"kind"`
	Region multiregion.RegionID  `json:"region"`
	Other  multiregion.RegionID  `json:"other"`
}

// localStatus is what a member knows without a quorum.
func localStatus(cluster *service.Cluster, clusterID uint64, stats *etcdserver.Stats) status {
	view := stats.View
	leader, _ := cluster.Leader()
	s := status{
		Now: time.Now(), Cluster: fmt.Sprintf("%x", clusterID), Self: cluster.Self().String(), Leader: leader.String(),
		Revision: int64(view.Revision), Compacted: int64(max(view.Compacted, 0)), Bytes: view.Size(),
		Reads: latenciesOf(stats.Meters.Reads), Writes: latenciesOf(stats.Meters.Writes),
	}
	for _, a := range view.Alarms {
		s.Alarms = append(s.Alarms, alarm{a.Member.String(), a.Type.String()})
	}
	for _, m := range view.Members {
		n := nodeAt(m.Address(), "member")
		if m.Learner {
			n.Role = "learner"
		}
		s.Nodes = append(s.Nodes, n)
	}
	slices.SortStableFunc(s.Nodes, func(a, b node) int { return strings.Compare(a.Name, b.Name) })
	return s
}

func latenciesOf(h prometheus.Histogram) latencies {
	var sample dto.Metric
	_ = h.Write(&sample) // A histogram's Write never fails.
	buckets := sample.Histogram.Bucket
	l := latencies{FirstMillis: 1e3 * buckets[0].GetUpperBound(), Count: sample.Histogram.GetSampleCount()}
	for _, b := range buckets {
		l.Within = append(l.Within, b.GetCumulativeCount())
	}
	return l
}

func nodeAt(a multiregion.Address, role string) node {
	n := node{ID: a.ID.String(), Name: a.ID.String(), Role: role, Health: "unknown", Address: display.Text(strings.Join(a.PeerURLs, ";"))}
	if a.Name != "" {
		n.Name = display.Text(a.Name)
	}
	return n
}

func (s *status) add(overview admin.Overview) {
	s.FromLeader = true
	// places are from one, so that a node which is not listed comes out as -1.
	places := map[string]int{}
	for i, n := range s.Nodes {
		places[n.ID] = i + 1
	}
	placeOf := func(id raftimpl.NodeID) int { return places[id.String()] - 1 }
	for _, info := range overview.Nodes {
		if placeOf(info.ID) < 0 {
			role := "member"
			if info.Store {
				role = "store"
			}
			s.Nodes = append(s.Nodes, nodeAt(info.Address, role))
			places[info.ID.String()] = len(s.Nodes)
		}
		n := &s.Nodes[placeOf(info.ID)]
		n.Health, n.JournalLag, n.RegionLag = healthOf(info), overview.JournalLag[info.ID], info.Lag
		n.Replicas, n.Leaders, n.Bytes = info.Replicas, info.Leaders, info.Bytes
	}
	for _, info := range overview.Regions {
		r := region{ID: info.ID, Start: display.Text(string(info.Span.Start)), State: info.State, Leader: placeOf(info.Leader), Bytes: info.Bytes, Keys: info.Keys}
		for _, replica := range info.Replicas() {
			r.Replicas = append(r.Replicas, placeOf(replica.Node))
		}
		s.Regions = append(s.Regions, r)
	}
	for _, e := range overview.Events {
		s.Events = append(s.Events, event(e))
	}
}

func healthOf(n multiregion.NodeInfo) string {
	switch {
	case n.Draining:
		return "draining"
	case !n.Started:
		return "unstarted"
	case !n.Alive:
		return "down"
	default:
		return "healthy"
	}
}
