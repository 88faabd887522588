package integration

import (
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// requireOneHash takes zero for the present revision.
func requireOneHash(t *testing.T, c *harness.Cluster, revision int64) (hash uint32) {
	t.Helper()
	if revision == 0 {
		revision = revisionOf(t, c.Members[0])
	}
	for i, m := range c.Members {
		m.AwaitReady()
		response, err := m.HashKV(harness.Context(t), &pb.HashKVRequest{Revision: revision})
		harness.Check(t, "hashing on "+m.Name, err)
		if i == 0 {
			hash = response.Hash
		}
		wantEqual(t, "the hash on "+m.Name, [2]int64{int64(response.Hash), response.HashRevision}, [2]int64{int64(hash), revision})
	}
	return hash
}

func TestAHashDependsOnTheKeysAlone(t *testing.T) {
	scattered := start(t, 3, append(harness.TinyRegions, "--region-replicas=2")...)
	whole := harness.Start(t, harness.Subject(t), 1)
	var revision int64
	for _, c := range []*harness.Cluster{scattered, whole} {
		for n := range 60 {
			revision = put(t, c.Member(n), string(bulkKey(n%50)), strings.Repeat("v", 1000+n))
		}
	}
	scattered.AwaitRegions("splits", func(regions []harness.Region) error {
		if len(regions) < 10 {
			return fmt.Errorf("there are %d regions", len(regions))
		}
		return nil
	})
	hash := requireOneHash(t, whole, revision)
	wantEqual(t, "the hash of other regions", requireOneHash(t, scattered, revision), hash)

	later := put(t, scattered.Members[0], string(bulkKey(9)), strings.Repeat("v", 1059))
	compact(t, scattered.Members[0], revision)
	wantEqual(t, "the hash after a compaction", requireOneHash(t, scattered, revision), hash)
	if requireOneHash(t, scattered, later) == hash {
		t.Error("a put of the same value left the hash as it was")
	}
}

func TestMoveLeader(t *testing.T) {
	c := start(t, 3)
	l := startLoad(t, c, 5)
	for range 3 {
		leader := c.Leader()
		heir := c.Except(leader)[0]
		_, err := leader.MoveLeader(harness.Context(t), &pb.MoveLeaderRequest{TargetID: heir.ID()})
		harness.Check(t, "moving the leader", err)
		wantEqual(t, "the leader", c.Leader().Name, heir.Name)
	}
	l.verify(c, c.Members...)
}

func TestADowngradeIsRefusedWithTheWayBack(t *testing.T) {
	m := start(t, 1).Members[0]
	for _, action := range []pb.DowngradeRequest_DowngradeAction{pb.DowngradeRequest_VALIDATE, pb.DowngradeRequest_ENABLE} {
		_, err := m.Downgrade(harness.Context(t), &pb.DowngradeRequest{Action: action, Version: "3.6"})
		wantCode(t, action.String(), err, codes.FailedPrecondition)
		match(t, err.Error(), "etcdutl snapshot restore")
	}
}
