package integration

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const forceFlag = "--force-new-cluster"

func statusOf(t *testing.T, m *harness.Member) *pb.StatusResponse {
	t.Helper()
	status, err := m.Probe()
	harness.Check(t, "asking for the status of "+m.Name, err)
	return status
}

func memberCount(t *testing.T, m *harness.Member) int {
	t.Helper()
	list, err := m.MemberList(harness.Context(t), &pb.MemberListRequest{Linearizable: true})
	harness.Check(t, "listing the members", err)
	return len(list.Members)
}

func TestForceNewCluster(t *testing.T) {
	c := start(t, 3, append([]string{"--snapshot-count=50", "--region-replicas=3"}, harness.TinyRegions...)...)
	leader := c.Leader()
	m := c.Except(leader)[0]
	others := c.Except(m)
	ctl := &etcdctl{t: t, cluster: &harness.Cluster{Members: []*harness.Member{m}}}
	lease := grant(t, leader, 600)
	attach(t, leader, lease, "leased")
	var compacted int64
	for i := range 200 {
		if revision := put(t, leader, fmt.Sprintf("key%03d", i%120), strings.Repeat("v", 200+i)); i == 150 {
			compacted = revision
			compact(t, leader, compacted)
		}
	}
	c.AwaitRegions("splits", func(regions []harness.Region) error {
		if len(regions) < 5 {
			return fmt.Errorf("there are %d regions", len(regions))
		}
		return nil
	})
	ctl.wantMatch("user add alice:secret", "created")
	last := put(t, m, "last", "acknowledged by the survivor")
	all := &pb.RangeRequest{Key: zero, RangeEnd: zero}
	past := &pb.RangeRequest{Key: zero, RangeEnd: zero, Revision: compacted}
	watch := &pb.WatchCreateRequest{Key: zero, RangeEnd: zero, StartRevision: compacted, PrevKv: true}
	keys, pastKeys, events := read(t, m, all).Kvs, read(t, m, past).Kvs, eventsThrough(t, openWatch(t, m, watch), last)
	before := statusOf(t, m)
	c.KillAll()

	m.Flags[forceFlag] = "true"
	m.Restart()
	after := statusOf(t, m)
	wantEqual(t, "IDs, revision and size", []uint64{after.Header.ClusterId, after.Header.MemberId, uint64(after.Header.Revision), uint64(after.DbSize)},
		[]uint64{before.Header.ClusterId, before.Header.MemberId, uint64(last), uint64(before.DbSize)})
	if after.RaftTerm <= before.RaftTerm || after.RaftIndex <= before.RaftIndex {
		t.Errorf("the status went from %v back to %v", before, after)
	}
	wantEqual(t, "keys", read(t, m, all).Kvs, keys)
	wantEqual(t, "keys at the compaction point", read(t, m, past).Kvs, pastKeys)
	wantEqual(t, "events", eventsThrough(t, openWatch(t, m, watch), last), events)
	wantEqual(t, "the lease's keys", timeToLive(t, m, lease).Keys, [][]byte{[]byte("leased")})
	ctl.wantFailure(fmt.Sprint("get last --rev ", compacted-1), "etcdserver: mvcc: required revision has been compacted")
	ctl.want("user list", "alice\n")
	ctl.wantMatch("member list", fmt.Sprintf(`^%x, started, %s, [^\n]*, false\n$`, before.Header.MemberId, m.Name))
	wantEqual(t, "the next revision", put(t, m, "after", "forcing"), last+1)

	// An old member that comes back is told to stop, and then joins anew, as does a store.
	old := others[0]
	old.Start()
	old.AwaitExit()
	match(t, strings.Join(old.LogLines(), ""), "permanently removed")
	wantEqual(t, "the term", statusOf(t, m).RaftTerm, after.RaftTerm)
	m.Kill()
	m.Restart()
	harness.Check(t, "deleting the old data", os.RemoveAll(old.Dir))
	ctl.wantMatch("member add "+old.Name+" --peer-urls http://"+old.PeerAddress, "added to cluster")
	old.Flags["--initial-cluster-state"] = "existing"
	old.Flags["--initial-cluster"] = fmt.Sprintf("%s=http://%s,%s=http://%s", m.Name, m.PeerAddress, old.Name, old.PeerAddress)
	old.Restart()
	c.Members = []*harness.Member{m, old}
	c.StartStore("s")

	// The flag was left on. That forces nothing until the quorum is lost again.
	m.Kill()
	m.Restart()
	wantEqual(t, "members", memberCount(t, m), 2)
	wantEqual(t, "the keys on the new member", len(read(t, old, all).Kvs), len(keys)+1)
	wantEqual(t, "rebuilds", m.Logged("forcing a new cluster of this member alone; start it without --force-new-cluster from now on"), 1)
	c.KillAll()
	m.Restart()
	wantEqual(t, "members", memberCount(t, m), 1)
	wantEqual(t, "the keys", len(read(t, m, all).Kvs), len(keys)+1)
}

// The cluster dies amid writes, splits and merges, and each member is then forced on its own.
func TestEachSurvivorHasAPrefixOfTheHistory(t *testing.T) {
	c := start(t, 3, append([]string{"--snapshot-count=100"}, harness.TinyRegions...)...)
	var mu sync.Mutex
	acknowledged := map[int64]string{}
	var writing sync.WaitGroup
	for writer := range 6 {
		writing.Go(func() {
			r := rand.New(rand.NewPCG(uint64(writer), 0))
			for {
				key := fmt.Sprintf("key%03d", r.IntN(100))
				response, err := c.Member(writer).Put(t.Context(), &pb.PutRequest{Key: []byte(key), Value: make([]byte, r.IntN(200))})
				if err != nil {
					return
				}
				mu.Lock()
				acknowledged[response.Header.Revision] = key
				mu.Unlock()
			}
		})
	}
	harness.Eventually(t, "splits and checkpoints", func() error {
		if splits := c.Reshapes().Splits; splits < 10 || c.Members[0].Logged("trimmed the journal") == 0 {
			return fmt.Errorf("there were %d splits", splits)
		}
		return nil
	})
	c.KillAll()
	writing.Wait()

	complete, last := 0, slices.Max(slices.Collect(maps.Keys(acknowledged)))
	for _, m := range c.Members {
		m.Flags[forceFlag] = "true"
		m.Restart()
		latest := map[string]*mvccpb.KeyValue{}
		for i, event := range history(t, m) {
			key := string(event.Kv.Key)
			if want, found := acknowledged[event.Kv.ModRevision]; event.Kv.ModRevision != int64(firstWrite+i) || found && key != want {
				t.Fatalf("event %d on %s is %v, and %q was acknowledged", i, m.Name, event, want)
			}
			wantEqual(t, "the previous value", event.PrevKv, latest[key])
			latest[key] = event.Kv
		}
		now := read(t, m, &pb.RangeRequest{Key: zero, RangeEnd: zero})
		wantEqual(t, "the number of keys", int(now.Count), len(latest))
		for _, kv := range now.Kvs {
			wantEqual(t, "a key", kv, latest[string(kv.Key)])
		}
		if now.Header.Revision >= last {
			complete++
		}
	}
	if complete < 2 {
		t.Errorf("only %d members have the last acknowledged write", complete)
	}
}

func TestForceNewClusterNamesWhatIsMissing(t *testing.T) {
	c := start(t, 1, "--region-replicas=1", "--log-level=debug")
	m, store := c.Members[0], c.StartStore("s")
	putInRegion(t, c, "p", "value")
	c.Run("region", "split", "m")
	regions := c.AwaitRegions("the split", func(regions []harness.Region) error {
		if len(regions) < 2 {
			return fmt.Errorf("there are %d regions", len(regions))
		}
		return nil
	})
	id := c.AwaitState(store, "up").ID
	if moved := regions[1]; !slices.Contains(moved.Replicas, id) && !slices.Contains(regions[0].Replicas, id) {
		// The driver may be moving one already.
		_, _ = c.Try("region", "move", fmt.Sprint(moved.ID), "--from", m.Name, "--to", "s")
	}
	regions = c.AwaitRegions("a region on the store alone", func(regions []harness.Region) error {
		if len(regions) != 2 || len(regions[0].Replicas)+len(regions[1].Replicas) != 2 || regions[0].Replicas[0] == regions[1].Replicas[0] {
			return fmt.Errorf("the regions are %v", regions)
		}
		return nil
	})
	harness.Eventually(t, "the member to give up its replica", func() error {
		if m.Logged("removed a replica") == 0 {
			return errors.New("it has not said so")
		}
		return nil
	})
	m.Terminate()
	store.Kill()
	missing := map[bool]string{true: `\["", "m"\);`, false: `\["m", the end\);`}[regions[0].Replicas[0] == id]
	m.Flags[forceFlag] = "false"
	wantRefusalWith(t, m, forceFlag, "true", "has changed nothing", "the keys "+missing)
	store.Start()
	m.Restart()
	wantEqual(t, "the value", string(get(t, m, "p").Value), "value")
}

// Each start is killed one stage later than the last, as far as a test can aim from outside.
func TestForceNewClusterSurvivesKills(t *testing.T) {
	t.Parallel()
	c := harness.Configure(t, harness.Subject(t), 2)
	m, wal := c.Members[0], t.TempDir()
	m.Flags["--wal-dir"] = wal
	c.StartAll()
	harness.Check(t, "putting", putBulk(t, m, "bulk/", 20))
	keys := read(t, m, &pb.RangeRequest{Key: zero, RangeEnd: zero}).Kvs
	c.KillAll()
	m.Flags[forceFlag] = "true"
	for _, stage := range []string{"rebuild-scratch/store", "badger/rebuilt", "journal/rebuilt"} {
		ready := m.Logged("ready to serve client requests")
		m.Start()
		harness.Eventually(t, stage, func() error {
			if _, err := os.Stat(m.MemberPath(stage)); m.Logged("ready to serve client requests") == ready {
				return err
			}
			return nil
		})
		m.Kill()
	}
	m.Restart()
	wantEqual(t, "keys", read(t, m, &pb.RangeRequest{Key: zero, RangeEnd: zero}).Kvs, keys)
	wantEqual(t, "members", memberCount(t, m), 1)
	for _, dir := range []string{m.MemberPath(), m.MemberPath("*"), filepath.Join(wal, "*")} {
		left, err := filepath.Glob(filepath.Join(dir, "*rebuil*"))
		harness.Check(t, "looking for leftovers", err)
		wantEqual(t, "leftovers", len(left), 0)
	}
}
