package integration

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	heapLimitMiB = 512
	leaseSeconds = 86400
)

// fillStore leaves about so many megabytes of values of 1,000 bytes, half of them
// from before a compaction, which it returns. There are overwrites, deletions,
// leases, and a key and a value that are too large for one record of Badger's.
func fillStore(t *testing.T, m *harness.Member, megabytes int) (compacted int64) {
	t.Helper()
	const keysPerTxn = 100
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	noise := func(n int) []byte {
		value := make([]byte, n)
		_, _ = source.Read(value) // It never fails.
		return value
	}
	leases := []int64{grant(t, m, leaseSeconds), grant(t, m, 2*leaseSeconds), grant(t, m, 3*leaseSeconds)}
	write := func(group int) (revision int64) {
		request := &pb.TxnRequest{}
		for _, i := range random.Perm(keysPerTxn) {
			// Neighbouring keys come from different revisions.
			put := &pb.PutRequest{Key: fmt.Appendf(nil, "/registry/%02d/%07d", i, group), Value: noise(1000)}
			if random.IntN(50) == 0 {
				put.Lease = leases[random.IntN(len(leases))]
			}
			request.Success = append(request.Success, harness.PutOp(put))
		}
		response, err := m.Txn(harness.Context(t), request)
		harness.Check(t, "filling the store", err)
		return response.Header.Revision
	}
	remove := func(prefix string) {
		_, err := m.DeleteRange(harness.Context(t), &pb.DeleteRangeRequest{Key: []byte(prefix), RangeEnd: []byte(prefix + "\xff")})
		harness.Check(t, "deleting", err)
	}

	groups := megabytes * 5
	for group := range groups {
		write(group)
	}
	remove("/registry/00/000000")
	compacted = write(0)
	for i := range groups {
		write([]int{random.IntN(groups), groups + i}[i%2])
	}
	remove("/registry/01/000000")
	put(t, m, "/registry/01/0000001", "")
	put(t, m, "\x00\xff"+strings.Repeat("long key", 10_000), string(noise(1_200_000)))
	_, err := m.LeaseRevoke(harness.Context(t), &pb.LeaseRevokeRequest{ID: leases[0]})
	harness.Check(t, "revoking a lease", err)
	grant(t, m, leaseSeconds)
	compact(t, m, compacted)
	return compacted
}

// A line of GODEBUG=gctrace=1 has the heap at the start and the end of a collection, and what was live.
var collection = regexp.MustCompile(`\d+->(\d+)->(\d+) MB`)

// wantSmallHeap allows for the heap to double after the last collection.
func wantSmallHeap(t *testing.T, what, trace string) {
	t.Helper()
	peak, live := 0, 0
	for _, groups := range collection.FindAllStringSubmatch(trace, -1) {
		end, _ := strconv.Atoi(groups[1])
		live, _ = strconv.Atoi(groups[2])
		peak = max(peak, end)
	}
	peak = max(peak, 2*live)
	t.Logf("peak heap of %s: %d MiB", what, peak)
	if peak == 0 || peak >= heapLimitMiB {
		t.Errorf("the heap of %s peaked at %d MiB, want less than %d", what, peak, heapLimitMiB)
	}
}

func setAlarm(t *testing.T, m *harness.Member, action pb.AlarmRequest_AlarmAction) {
	t.Helper()
	_, err := m.Alarm(harness.Context(t), &pb.AlarmRequest{Action: action, MemberID: 7, Alarm: pb.AlarmType_NOSPACE})
	harness.Check(t, "changing an alarm", err)
}

func wantEtcdutlStatus(t *testing.T, path string, formats ...string) {
	t.Helper()
	for _, format := range formats {
		got, _ := runTool(t, harness.Subject(t), nil, "snapshot", "status", path, "-w", format)
		want, _ := runTool(t, harness.Etcdutl(t), nil, "snapshot", "status", path, "-w", format)
		wantEqual(t, "snapshot status as "+format, got, want)
		t.Logf("%s", got)
	}
}

func TestSnapshotThereAndBack(t *testing.T) {
	t.Parallel()
	megabytes, err := strconv.Atoi(cmp.Or(os.Getenv("HMETCD_SNAPSHOT_MB"), "2"))
	harness.Check(t, "reading HMETCD_SNAPSHOT_MB", err)
	etcd, etcdutl := realEtcd(t)
	etcdFlags := []string{"--quota-backend-bytes=8000000000", "--election-timeout=500"}
	traced := []string{"GODEBUG=gctrace=1", "GOGC=", "GOMEMLIMIT="}

	origin := harness.Start(t, etcd, 1, etcdFlags...).Members[0]
	compacted := fillStore(t, origin, megabytes)
	setAlarm(t, origin, pb.AlarmRequest_ACTIVATE)
	want := holdingsOf(t, origin, compacted)
	t.Logf("%d keys at the compaction, %d events since, %d keys now", len(want.Oldest), len(want.Events), len(want.Latest))
	theirs := saveSnapshot(t, origin)
	origin.Kill()
	wantEtcdutlStatus(t, theirs, "simple", "table", "fields", "json")

	m := configure(t, "--election-timeout=500")
	timed(t, "restore", func() {
		_, log := runTool(t, harness.Subject(t), traced, restoreArguments(m, theirs)...)
		wantSmallHeap(t, "restore", log)
		match(t, log, `restoring .*100\.00%`)
	})
	m.Env = traced
	m.Restart()
	var ours string
	timed(t, "save", func() { ours = saveSnapshot(t, m) })
	wantSmallHeap(t, "the member through its save", strings.Join(m.LogLines(), ""))
	wantHoldings(t, "after moving in", holdingsOf(t, m, compacted), want)
	m.Kill()
	wantEtcdutlStatus(t, ours, "simple")

	back := harness.Configure(t, etcd, 1, etcdFlags...).Members[0]
	runTool(t, etcdutl, nil, restoreArguments(back, ours)...)
	back.Restart()
	wantHoldings(t, "after going back", holdingsOf(t, back, compacted), want)
	setAlarm(t, back, pb.AlarmRequest_DEACTIVATE)
	wantEqual(t, "revision of etcd's next write", put(t, back, "next", ""), want.Revision+1)
}

// The same requests follow on the original and on the restored cluster, which must not be told apart.
func TestARestoredClusterCarriesOn(t *testing.T) {
	origin := start(t, 1).Members[0]
	compacted := fillStore(t, origin, 1)
	c := startRestored(t, harness.Subject(t), harness.Subject(t), 3, saveSnapshot(t, origin))
	size := func(m *harness.Member) int64 {
		revisionOf(t, m)
		status, err := m.Probe()
		harness.Check(t, "asking for the status", err)
		return status.DbSizeInUse
	}
	compare := func(when string) {
		t.Helper()
		want := holdingsOf(t, origin, compacted)
		for _, m := range c.Members {
			wantHoldings(t, when, holdingsOf(t, m, compacted), want)
			wantEqual(t, "size "+when, size(m), size(origin))
		}
	}
	compare("after the restore")

	kvs := read(t, origin, &pb.RangeRequest{Key: zero, RangeEnd: zero}).Kvs
	lease := kvs[slices.IndexFunc(kvs, func(kv *mvccpb.KeyValue) bool { return kv.Lease != 0 })].Lease
	compacted += 3
	for _, m := range []*harness.Member{origin, c.Members[1]} {
		put(t, m, "/registry/02/0000000", "anew")
		_, err := m.LeaseRevoke(harness.Context(t), &pb.LeaseRevokeRequest{ID: lease})
		harness.Check(t, "revoking a lease", err)
		compact(t, m, compacted)
	}
	c.Run("region", "split", "/registry/5")
	c.KillAll()
	c.StartAll()
	compare("after more writes and a restart")

	// A snapshot needs no quorum.
	c.Members[1].Kill()
	c.Members[2].Kill()
	status, _ := runTool(t, harness.Subject(t), nil, "snapshot", "status", saveSnapshot(t, c.Members[0]))
	match(t, status, fmt.Sprintf(`^\w+, %d, %d, `, revisionOf(t, origin), len(keysAt(t, origin, 0))))
}

func TestSnapshotsAreCutsWhileAllElseGoesOn(t *testing.T) {
	c := start(t, 1, append(slices.Clone(harness.TinyRegions), "--region-replicas=1")...)
	m := c.Members[0]
	c.StartStore("s0")
	c.StartStore("s1")

	// Each revision is a function of its number, so that any cut can be checked.
	step := func(revision int64) *pb.RequestOp {
		if folder := revision / 40 % 4; revision%40 == 39 && revision > 200 {
			return harness.DeleteOp(&pb.DeleteRangeRequest{Key: fmt.Appendf(nil, "%d/", (folder+1)%4), RangeEnd: fmt.Appendf(nil, "%d0", (folder+1)%4)})
		}
		return harness.PutOp(&pb.PutRequest{Key: fmt.Appendf(nil, "%d/%d", revision/40%4, revision%23), Value: fmt.Appendf(nil, "%500d", revision)})
	}
	const compactEvery, kept = 50, 70
	apply := func(m *harness.Member, revision int64) error {
		_, err := m.Txn(t.Context(), &pb.TxnRequest{Success: []*pb.RequestOp{step(revision), harness.PutOp(&pb.PutRequest{Key: []byte("counter")})}})
		return err
	}
	var writing sync.WaitGroup
	done := make(chan struct{})
	stop := sync.OnceFunc(func() { close(done); writing.Wait() })
	defer stop()
	// A reference cluster that never compacts takes the same writes.
	reference := harness.Start(t, harness.Subject(t), 1).Members[0]
	writing.Go(func() {
		for revision := int64(firstWrite); ; revision++ {
			err := cmp.Or(apply(reference, revision), apply(m, revision))
			if revision%compactEvery == 0 && revision > kept && err == nil {
				_, err = m.Compact(t.Context(), &pb.CompactionRequest{Revision: revision - kept})
			}
			if err != nil {
				t.Errorf("writing revision %d: %v", revision, err)
				return
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	// Defragment has the compacted versions discarded at once, were they not held.
	writing.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				if _, err := m.Defragment(t.Context(), &pb.DefragmentRequest{}); err != nil {
					t.Errorf("defragmenting: %v", err)
					return
				}
			}
		}
	})

	var paths []string
	harness.Eventually(t, "snapshots among splits, merges and moves", func() error {
		paths = append(paths, saveSnapshot(t, m))
		if r := c.Reshapes(); r.Least() < 3 || r.Moves < 3 || len(paths) < 3 {
			return fmt.Errorf("there were %+v", r)
		}
		return nil
	})
	stop()

	for _, path := range []string{paths[len(paths)/2], paths[len(paths)-1]} {
		restored := startRestored(t, harness.Etcd(t), harness.Etcdutl(t), 1, path).Members[0]
		// This writes to the file, so it comes second.
		out, _ := runTool(t, harness.Etcdutl(t), nil, "hashkv", path, "-w", "json")
		var hash struct{ CompactRevision int64 }
		harness.Check(t, "reading the compaction point", json.Unmarshal([]byte(out), &hash))
		compacted := max(hash.CompactRevision, 1)
		got := holdingsOf(t, restored, compacted)
		wantHoldings(t, fmt.Sprintf("of the cut from %d to %d", compacted, got.Revision), got, holdings{
			Revision: got.Revision, Oldest: keysAt(t, reference, compacted), Latest: keysAt(t, reference, got.Revision),
			Events: eventsBetween(t, reference, compacted+1, got.Revision),
		})
	}
}

func TestBumpedRevision(t *testing.T) {
	origin := start(t, 1).Members[0]
	put(t, origin, "kept", "1")
	put(t, origin, "kept", "2")
	const bumped = 3 + 1_000_000_000
	path, flags := saveSnapshot(t, origin), []string{"--bump-revision=1000000000", "--mark-compacted"}
	check := func(m *harness.Member) {
		t.Helper()
		wantHoldings(t, "after a bump", holdingsOf(t, m, bumped), holdings{Revision: bumped, Oldest: keysAt(t, origin, 0), Latest: keysAt(t, origin, 0)})
	}

	// Members restored by us and by etcdutl make one cluster.
	c := harness.Configure(t, harness.Subject(t), 2, "--election-timeout=500")
	runTool(t, harness.Subject(t), nil, restoreArguments(c.Members[0], path, flags...)...)
	runTool(t, harness.Etcdutl(t), nil, restoreArguments(c.Members[1], path, flags...)...)
	c.StartAll()
	again := saveSnapshot(t, c.Members[0])
	wantEtcdutlStatus(t, again, "table")
	check(startRestored(t, harness.Etcd(t), harness.Etcdutl(t), 1, again).Members[0])
	for _, m := range c.Members {
		check(m)
	}

	wantEqual(t, "revision of the next write", put(t, c.Members[0], "kept", "3"), bumped+1)
	events := eventsThrough(t, openWatch(t, c.Members[1], &pb.WatchCreateRequest{Key: []byte("kept"), StartRevision: bumped, PrevKv: true}), bumped+1)
	wantEqual(t, "previous value in a watch from the bumped revision", string(events[0].PrevKv.GetValue()), "2")
	_, err := c.Members[0].Compact(harness.Context(t), &pb.CompactionRequest{Revision: bumped})
	wantError(t, "compacting again", err, rpctypes.ErrGRPCCompacted)
	compact(t, c.Members[0], bumped+1)
}

func TestOnlyTheSameSnapshotJoins(t *testing.T) {
	origin := start(t, 1).Members[0]
	put(t, origin, "key", "1")
	first := saveSnapshot(t, origin)
	grant(t, origin, leaseSeconds)
	second := saveSnapshot(t, origin)

	c := harness.Configure(t, harness.Subject(t), 3, "--election-timeout=500")
	for i, path := range []string{first, first, second} {
		runTool(t, harness.Subject(t), nil, restoreArguments(c.Members[i], path)...)
		c.Members[i].Start()
	}
	c.Members[0].AwaitReady()
	odd := c.Members[2]
	harness.Eventually(t, "the odd member to be refused", func() error {
		if odd.Logged("a peer refused this node") == 0 {
			return errors.New("it has logged no refusal")
		}
		return nil
	})
	wantEqual(t, "times that the odd member was ready", odd.Logged("ready to serve client requests"), 0)

	// A founder that was given no snapshot takes the restored state from the others.
	odd.Kill()
	harness.Check(t, "emptying a member", os.RemoveAll(odd.Dir))
	odd.Flags["--initial-cluster-state"] = "existing"
	odd.Restart()
	put(t, odd, "other", "2")
	wantHoldings(t, "of the member that joined", holdingsOf(t, odd, 1), holdingsOf(t, c.Members[0], 1))
	wantEqual(t, "restored value", string(get(t, odd, "key").Value), "1")
}

func TestUsersAndRolesThereAndBack(t *testing.T) {
	t.Parallel()
	etcd, etcdutl := realEtcd(t)
	const root, alice = "--user=root:secret", "--user=alice:wonder"
	boot := func(server, restorer harness.Program, path string) *harness.Member {
		m := harness.Configure(t, server, 1, "--election-timeout=500", "--bcrypt-cost=4").Members[0]
		if path != "" {
			runTool(t, restorer, nil, restoreArguments(m, path)...)
		}
		m.Start()
		harness.Eventually(t, "a member that asks for a user", func() error {
			_, err := m.Range(harness.Context(t), &pb.RangeRequest{Key: zero})
			if path == "" && err == nil || path != "" && errors.Is(err, rpctypes.ErrGRPCUserEmpty) {
				return nil
			}
			return fmt.Errorf("an anonymous read gave error %w", err)
		})
		return m
	}
	ask := func(m *harness.Member, lines ...string) (all string) {
		for _, line := range lines {
			out, _ := harness.Etcdctl(t).Command(append(strings.Fields(line), "--endpoints", m.ClientAddress, "--command-timeout=90s", "--dial-timeout=90s")...).Output()
			all += string(out)
		}
		return all
	}
	questions := []string{root + " user get alice --detail", alice + " put /a/key value", alice + " put /b/key refused", root + " user list"}

	origin := boot(etcd, "", "")
	ask(origin, "user add root:secret", "user grant-role root root", "user add alice:wonder", "user add certified --no-password",
		"role add team", "role grant-permission team readwrite /a/ --prefix", "user grant-role alice team", "auth enable")
	want := ask(origin, questions...)
	match(t, want, `(?s)KV Write:.*/a/.*OK\nalice\ncertified\nroot\n$`)

	ours := boot(harness.Subject(t), harness.Subject(t), saveSnapshot(t, origin, root))
	wantEqual(t, "answers after moving in", ask(ours, questions...), want)
	wantEqual(t, "answers after going back", ask(boot(etcd, etcdutl, saveSnapshot(t, ours, root)), questions...), want)
}
