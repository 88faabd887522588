package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const textRemoved = "the member has been permanently removed from the cluster"

// insist repeats a command, as an operator would, while it is refused for one of the passing reasons.
func (e *etcdctl) insist(line string) (output string) {
	e.t.Helper()
	harness.Eventually(e.t, "etcdctl "+line, func() error {
		out, err := e.command(line).CombinedOutput()
		output = string(out)
		if err != nil && !strings.Contains(output, "unhealthy cluster") && !strings.Contains(output, "in sync with leader") {
			e.t.Fatalf("etcdctl %s: %v\n%s", line, err, out)
		}
		return err
	})
	return output
}

// admit takes a new member in as a learner, and promotes it.
func (e *etcdctl) admit(m *harness.Member) {
	e.t.Helper()
	voters := *e.cluster
	viaVoters := &etcdctl{t: e.t, cluster: &voters, turn: e.turn}
	match(e.t, viaVoters.insist("member add "+m.Name+" --learner --peer-urls "+m.PeerURL()), `ETCD_INITIAL_CLUSTER_STATE="existing"`)
	e.cluster.Join(m)
	viaVoters.insist("member promote " + m.HexID())
	m.AwaitReady()
}

func requireRegionsOn(t *testing.T, c *harness.Cluster) (regions int) {
	t.Helper()
	var ids []uint64
	for _, m := range c.Members {
		ids = append(ids, m.ID())
	}
	all := c.Regions()
	for _, r := range all {
		wantEqual(t, fmt.Sprint("the replicas of region ", r.ID), slices.Sorted(slices.Values(r.Replicas)), slices.Sorted(slices.Values(ids)))
	}
	return len(all)
}

func requireRemoved(t *testing.T, m *harness.Member) {
	t.Helper()
	wantEqual(t, "the exit status of removed "+m.Name, m.AwaitExit(), 0)
	lines := m.LogLines()
	match(t, strings.Join(lines[max(0, len(lines)-5):], ""), textRemoved)
}

// fillRegions puts enough for hundreds of tiny regions, each value different, one to a revision.
func fillRegions(t *testing.T, c *harness.Cluster) {
	var filling sync.WaitGroup
	for lane := range 8 {
		filling.Go(func() {
			for n := range 104 {
				key := bulkKey(8*n + lane)
				if _, err := c.Members[0].Put(harness.Context(t), &pb.PutRequest{Key: key, Value: bulkValue(key)}); err != nil {
					t.Errorf("filling: %v", err)
				}
			}
		})
	}
	filling.Wait()
	c.AwaitRegions("200 regions", func(regions []harness.Region) error {
		if len(regions) < 200 {
			return fmt.Errorf("there are %d", len(regions))
		}
		return nil
	})
}

func TestAClusterGrowsAndReplacesEveryMemberUnderLoad(t *testing.T) {
	c := start(t, 1, harness.TinyRegions...)
	ctl := &etcdctl{t: t, cluster: c}
	fillRegions(t, c)

	var joiners []*harness.Member
	for i := 1; i < 10; i++ {
		joiners = append(joiners, c.ConfigureJoiner(fmt.Sprint("m", i)))
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{c.Endpoints()}, Logger: zap.NewNop()})
	harness.Check(t, "making a client", err)
	defer func() { _ = client.Close() }()
	watch := client.Watch(t.Context(), "", clientv3.WithPrefix(), clientv3.WithRev(firstWrite), clientv3.WithPrevKV())

	l := startLoad(t, c, 50)
	for i, m := range joiners {
		if i >= 4 {
			old := c.Members[0]
			ctl.insist("member remove " + old.HexID())
			requireRemoved(t, old)
			l.withdrawFrom(old)
			c.Drop(old)
			requireRegionsOn(t, c)
		}
		ctl.admit(m)
		client.SetEndpoints(strings.Split(c.Endpoints(), ",")...)
		l.extendTo(m)
		l.awaitProgress(m)
		t.Logf("%s joined: %d members, %d regions", m.Name, len(c.Members), requireRegionsOn(t, c))
	}
	l.verify(c, c.Members...)

	want := history(t, c.Members[0])
	var got []*mvccpb.Event
	for ctx := harness.Context(t); len(got) < len(want); {
		select {
		case response, open := <-watch:
			if !open || response.Err() != nil {
				t.Fatalf("the watch ended after %d events: %v", len(got), response.Err())
			}
			got = append(got, response.Events...)
		case <-ctx.Done():
			t.Fatalf("the watch had %d of %d events", len(got), len(want))
		}
	}
	wantEqual(t, "the watch that ran throughout", got, want)
	requireOneHash(t, c, 0)
	t.Logf("%d revisions", len(want))
}

func TestARemovalSurvivesTheLossOfBothMembersAtOnce(t *testing.T) {
	c := start(t, 2, append(harness.TinyRegions, "--strict-reconfig-check=false")...)
	fillRegions(t, c)
	gone := c.Leader()
	left := c.Except(gone)[0]
	_, err := left.MemberRemove(harness.Context(t), &pb.MemberRemoveRequest{ID: gone.ID()})
	harness.Check(t, "removing the leader", err)
	left.Kill()
	gone.Abandon()

	left.Restart()
	for n := 0; n < 640; n += 7 {
		put(t, left, string(bulkKey(n)), "after")
	}
	compactAndWait := &pb.CompactionRequest{Revision: revisionOf(t, left), Physical: true}
	_, err = left.Compact(harness.Context(t), compactAndWait)
	harness.Check(t, "having every region commit a compaction", err)

	gone.Start()
	requireRemoved(t, gone)
}

func TestAMemberRemovedWhileDownIsToldSoAndDisturbsNobody(t *testing.T) {
	c := start(t, 3)
	ctl := &etcdctl{t: t, cluster: c}
	leader := c.Leader()
	dead := c.Except(leader)[0]
	id := dead.HexID()
	dead.Kill()
	c.Drop(dead)
	ctl.insist("member remove " + id)

	// Its successor takes its very address.
	successor := c.ConfigureJoiner("successor")
	successor.PeerAddress = dead.PeerAddress
	successor.Flags["--listen-peer-urls"], successor.Flags["--initial-advertise-peer-urls"] = dead.PeerURL(), dead.PeerURL()
	ctl.insist("member add successor --peer-urls " + successor.PeerURL())

	dead.Start()
	requireRemoved(t, dead)
	c.Join(successor)
	put(t, successor, "key", "value")
	requireRegionsOn(t, c)
}

// The member that slept knows none of those that are left, and they cannot elect a leader without it.
func TestAMemberThatSleptThroughEveryChangeCanStillVote(t *testing.T) {
	c := start(t, 3, "--strict-reconfig-check=false")
	ctl := &etcdctl{t: t, cluster: c}
	sleeper, founders := c.Members[0], c.Members[1:]
	sleeper.Kill()
	c.Drop(sleeper)
	for i := range 2 {
		ctl.admit(c.ConfigureJoiner(fmt.Sprint("new", i)))
	}
	for _, old := range founders {
		ctl.insist("member remove " + old.HexID())
		requireRemoved(t, old)
		c.Drop(old)
	}
	revision := put(t, c.Members[0], "key", "value")
	c.KillAll()
	c.Members[0].Start()
	sleeper.Restart()
	wantEqual(t, "the revision of the key", get(t, sleeper, "key").ModRevision, revision)
	put(t, sleeper, "key", "again")
}

func TestAMemberMovesToAnotherPeerURL(t *testing.T) {
	c := start(t, 3)
	ctl := &etcdctl{t: t, cluster: c}
	moved, url := c.Members[0], c.ConfigureJoiner("unused").PeerURL()
	_, err := moved.MemberUpdate(harness.Context(t), &pb.MemberUpdateRequest{ID: moved.ID()})
	wantError(t, "updating to no URL, which etcd allows", err, rpctypes.ErrGRPCMemberBadURLs)
	ctl.wantMatch("member update "+moved.HexID()+" --peer-urls "+url, "updated in cluster")
	moved.Terminate()
	moved.Flags["--listen-peer-urls"], moved.Flags["--initial-advertise-peer-urls"] = url, url
	moved.Restart()
	c.Members[1].Kill()
	put(t, moved, "key", "value")
}
