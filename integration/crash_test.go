package integration

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// eagerTrimming makes members cut their logs whenever they can.
var eagerTrimming = []string{"--snapshot-count=2", "--snapshot-catchup-entries=1"}

func TestKillLeaderUnderLoad(t *testing.T) {
	c := start(t, 3)
	loseMemberUnderLoad(t, c, func() *harness.Member {
		leader := c.Leader()
		leader.Kill()
		return leader
	})
}

func TestKillFollowerUnderLoad(t *testing.T) {
	c := start(t, 3)
	loseMemberUnderLoad(t, c, func() *harness.Member {
		follower := c.Except(c.Leader())[0]
		follower.Kill()
		return follower
	})
}

func TestSigtermHandsLeadershipOver(t *testing.T) {
	c := start(t, 3)
	loseMemberUnderLoad(t, c, func() *harness.Member {
		leader := c.Leader()
		before := term(t, leader)
		wantEqual(t, "exit status after SIGTERM", leader.Terminate(), 0)
		// Without a handover the others stay in this term for an election timeout more.
		if !slices.ContainsFunc(c.Except(leader), func(m *harness.Member) bool { return term(t, m) > before }) {
			t.Errorf("the leader of term %d exited with no successor", before)
		}
		return leader
	})
}

func term(t *testing.T, m *harness.Member) uint64 {
	t.Helper()
	status, err := m.Status(harness.Context(t), &pb.StatusRequest{})
	harness.Check(t, "asking for the term", err)
	return status.RaftTerm
}

func loseMemberUnderLoad(t *testing.T, c *harness.Cluster, lose func() *harness.Member) {
	load := startLoad(t, c, 1)
	lost := lose()
	load.awaitProgress(c.Except(lost)...)
	lost.Restart()
	load.awaitProgress(c.Members...)
	load.verify(c, c.Except(lost)...)
}

func TestKillAllUnderLoad(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprintf("%d members", size), func(t *testing.T) {
			c := start(t, size, eagerTrimming...)
			load := startLoad(t, c, 1)
			crash := func() {
				c.KillAll()
				c.StartAll()
				load.awaitProgress(c.Members...)
			}
			// First the logs alone restore the members, then they no longer suffice.
			crash()
			awaitTrims(t, 1, c.Members, func() {})
			crash()
			load.verify(c)
		})
	}
}

func TestKillUnderLoadWithTinyRegions(t *testing.T) {
	const keysPerWriter = 100
	c := start(t, 3, slices.Concat(harness.TinyRegions, eagerTrimming)...)
	load, churn := startLoad(t, c, keysPerWriter), startChurn(t, c)
	carryOn := func() {
		before := c.Reshapes()
		load.awaitProgress(c.Members...)
		churn.awaitSince(before)
	}
	carryOn()

	leader := c.Leader()
	leader.Kill()
	// Merges wait for every replica, so only splits go on.
	harness.Check(t, "splitting without a member", churn.nextSplit(harness.Context(t)))
	load.awaitProgress(c.Except(leader)...)
	leader.Restart()
	carryOn()
	load.requireNoErrors(c.Except(leader)...)

	for range 2 {
		c.KillAll()
		c.StartAll()
		carryOn()
	}
	load.verify(c)
}

// awaitTrims calls write until each member has trimmed its journal so many more times.
func awaitTrims(t *testing.T, times int, members []*harness.Member, write func()) {
	t.Helper()
	const trimmed = "trimmed the journal"
	goals := map[*harness.Member]int{}
	for _, m := range members {
		goals[m] = m.Logged(trimmed) + times
	}
	harness.Eventually(t, "the journal to be trimmed", func() error {
		write()
		for m, goal := range goals {
			if got := m.Logged(trimmed); got < goal {
				return fmt.Errorf("%s has logged %q %d times, want %d", m.Name, trimmed, got, goal)
			}
		}
		return nil
	})
}

func TestCatchUpBySnapshot(t *testing.T) {
	c := start(t, 3, eagerTrimming...)
	source := c.Leader()
	late, third := c.Except(source)[0], c.Except(source)[1]
	revoked := grant(t, source, immortalTTL)
	attach(t, source, revoked, "revoked")
	put(t, late, "overwritten", "old")
	put(t, late, "deleted", "old")
	late.Kill()

	kept := grant(t, source, immortalTTL)
	attach(t, source, kept, "kept/a", "kept/b")
	_, err := source.LeaseRevoke(harness.Context(t), &pb.LeaseRevokeRequest{ID: revoked})
	harness.Check(t, "revoking", err)
	_, err = source.DeleteRange(harness.Context(t), &pb.DeleteRangeRequest{Key: []byte("deleted")})
	harness.Check(t, "deleting", err)
	compacted := put(t, source, "overwritten", "new")
	compact(t, source, compacted)
	writes := 0
	// The first trim may have been decided before the kill.
	awaitTrims(t, 3, c.Except(late), func() {
		writes++
		put(t, source, fmt.Sprintf("key/%d", writes%50), fmt.Sprint(writes))
	})

	late.Restart()
	for _, message := range []string{"installed a journal snapshot", "installed a region snapshot"} {
		harness.Eventually(t, "a snapshot", func() error {
			if late.Logged(message) == 0 {
				return fmt.Errorf("%s has not logged %q", late.Name, message)
			}
			return nil
		})
	}

	now := revisionOf(t, source)
	changes := func(m *harness.Member) *pb.WatchResponse {
		stream := openWatch(t, m, &pb.WatchCreateRequest{Key: zero, RangeEnd: zero, StartRevision: compacted, PrevKv: true})
		return &pb.WatchResponse{Events: eventsThrough(t, stream, now)}
	}
	wantChanges := changes(source)
	wantEqual(t, "number of changes", len(wantChanges.Events), writes+1)
	check := func(when string) {
		for _, revision := range []int64{compacted, (compacted + now) / 2, now} {
			request := &pb.RangeRequest{Key: zero, RangeEnd: zero, Revision: revision}
			wantEqual(t, fmt.Sprintf("keys at revision %d %s", revision, when), read(t, late, request).Kvs, read(t, source, request).Kvs)
		}
		_, err := late.Range(harness.Context(t), &pb.RangeRequest{Key: zero, Revision: compacted - 1})
		wantError(t, "reading before the compaction point "+when, err, rpctypes.ErrGRPCCompacted)
		wantEqual(t, "changes "+when, changes(late), wantChanges)

		leases, err := late.LeaseLeases(harness.Context(t), &pb.LeaseLeasesRequest{})
		harness.Check(t, "listing leases", err)
		wantEqual(t, "leases "+when, leases.Leases, []*pb.LeaseStatus{{ID: kept}})
		keys := timeToLive(t, late, kept).Keys
		slices.SortFunc(keys, bytes.Compare)
		wantEqual(t, "the lease's keys "+when, keys, [][]byte{[]byte("kept/a"), []byte("kept/b")})
	}
	check("after the snapshot")
	late.Kill()
	late.Restart()
	check("after a further crash")

	third.Kill()
	_, err = late.LeaseRevoke(harness.Context(t), &pb.LeaseRevokeRequest{ID: kept})
	harness.Check(t, "revoking with the restored member in the quorum", err)
	wantEqual(t, "a key of the revoked lease", get(t, late, "kept/a"), nil)
}
