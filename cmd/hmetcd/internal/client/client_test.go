package client

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd"
	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/compat/config"
)

func TestAClientKnowsTheNodesAndCallsUntilItIsClosed(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cluster, err := hmetcd.Start(t.Context(), hmetcd.Options{})
	must(err)
	defer func() { must(cluster.Close()) }()
	endpoints, err := config.Endpoints(cluster.Endpoints()[0], false)
	must(err)

	c, err := ConnectAsRoot(t.Context(), endpoints, config.Client{})
	must(err)
	regions, err := c.ListRegions(t.Context(), &regionpb.ListRegionsRequest{})
	must(err)
	if len(c.Nodes) != 1 || c.Nodes[0].Name != "m1" || len(regions.Regions) != 1 {
		t.Errorf("got the nodes %v and the regions %v", c.Nodes, regions)
	}
	c.Close()
	if _, err := c.KV.Range(t.Context(), &pb.RangeRequest{Key: []byte("k")}); err == nil {
		t.Error("a closed client got an answer")
	}
}
