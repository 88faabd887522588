package statuspage

import (
	"fmt"
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hmetcd/hmetcd/internal/etcdserver/admin"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestRegionsNameTheirNodesByPlace(t *testing.T) {
	s := status{Nodes: []node{nodeAt(multiregion.Address{ID: 2, Name: "a"}, "learner"), nodeAt(multiregion.Address{ID: 1, Name: "b"}, "member")}}
	s.add(admin.Overview{
		Nodes: []multiregion.NodeInfo{
			{Address: multiregion.Address{ID: 1}, Started: true, Alive: true},
			{Address: multiregion.Address{ID: 2}, Started: true},
			{Address: multiregion.Address{ID: 3}},
			{Address: multiregion.Address{ID: 4, Name: "s"}, Store: true, Started: true, Alive: true, Draining: true},
		},
		Regions: []multiregion.RegionInfo{
			{Descriptor: *multiregion.FirstDescriptor([]raftimpl.NodeID{1, 4}), Leader: 4},
			{Descriptor: *multiregion.FirstDescriptor([]raftimpl.NodeID{2, 9})},
		},
		JournalLag: map[raftimpl.NodeID]raftimpl.Index{2: 7},
	})
	var got []string
	for _, n := range s.Nodes {
		got = append(got, fmt.Sprintf("%s %s %s %d", n.Name, n.Role, n.Health, n.JournalLag))
	}
	for _, r := range s.Regions {
		got = append(got, fmt.Sprint(r.Leader, r.Replicas))
	}
	want := []string{"a learner down 7", "b member healthy 0", "3 member unstarted 0", "s store draining 0", "3 [1 3]", "-1 [0 -1]"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLatenciesAreCumulativeAndInMilliseconds(t *testing.T) {
	h := prometheus.NewHistogram(prometheus.HistogramOpts{Name: "h", Buckets: []float64{0.25, 0.5}})
	for _, seconds := range []float64{0.25, 0.3, 9} {
		h.Observe(seconds)
	}
	if got := latenciesOf(h); got.FirstMillis != 250 || !slices.Equal(got.Within, []uint64{1, 2}) || got.Count != 3 {
		t.Errorf("got %+v", got)
	}
}
