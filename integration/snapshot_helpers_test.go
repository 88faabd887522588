package integration

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// realEtcd returns etcd and the program that restores for it: those that go.mod
// pins, or those in the folder HMETCD_OLD_ETCD. Before 3.5, etcdctl did that.
func realEtcd(t *testing.T) (server, restorer harness.Program) {
	dir := os.Getenv("HMETCD_OLD_ETCD")
	if dir == "" {
		return harness.Etcd(t), harness.Etcdutl(t)
	}
	tool := filepath.Join(dir, "etcdutl")
	if _, err := os.Stat(tool); err != nil {
		tool = filepath.Join(dir, "etcdctl")
	}
	return harness.Program(filepath.Join(dir, "etcd")), harness.Program(tool)
}

// runTool waits for a command however long its file takes, and returns what it printed.
func runTool(t *testing.T, program harness.Program, env []string, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, log bytes.Buffer
	cmd := program.Command(args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, env...), &out, &log
	if err := cmd.Run(); err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, &out, &log)
	}
	return out.String(), log.String()
}

func saveSnapshot(t *testing.T, m *harness.Member, flags ...string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "snapshot.db")
	runTool(t, harness.Etcdctl(t), nil, append(flags, "--endpoints", m.ClientAddress, "snapshot", "save", path)...)
	return path
}

// restoreArguments are the same for etcdutl and for us.
func restoreArguments(m *harness.Member, path string, flags ...string) []string {
	args := []string{"snapshot", "restore", path}
	for _, name := range []string{"--name", "--data-dir", "--wal-dir", "--initial-cluster", "--initial-cluster-token", "--initial-advertise-peer-urls"} {
		if value, given := m.Flags[name]; given {
			args = append(args, name, value)
		}
	}
	return append(args, flags...)
}

// startRestored starts a cluster of server from directories that restorer has made.
func startRestored(t *testing.T, server, restorer harness.Program, size int, path string, flags ...string) *harness.Cluster {
	t.Helper()
	c := harness.Configure(t, server, size, "--election-timeout=500")
	for _, m := range c.Members {
		runTool(t, restorer, nil, restoreArguments(m, path, flags...)...)
	}
	c.StartAll()
	return c
}

// holdings is what a client can see of a store, a line for each thing.
type holdings struct {
	Revision                     int64
	Oldest, Events, Latest, Rest []string
}

func describeVersion(kv *mvccpb.KeyValue) string {
	if kv == nil {
		return "none"
	}
	sum := sha256.Sum256(kv.Value)
	return fmt.Sprintf("%.40q %d/%d v%d lease %x %x", kv.Key, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, sum[:8])
}

// longContext is for what takes longer the larger the store.
func longContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 10*harness.Timeout)
	t.Cleanup(cancel)
	return ctx
}

func keysAt(t *testing.T, m *harness.Member, revision int64) (lines []string) {
	t.Helper()
	for from := zero; ; {
		page := read(t, m, &pb.RangeRequest{Key: from, RangeEnd: zero, Revision: revision, Limit: 50_000})
		for _, kv := range page.Kvs {
			lines, from = append(lines, describeVersion(kv)), append(kv.Key, 0)
		}
		if !page.More {
			return lines
		}
	}
}

func eventsBetween(t *testing.T, m *harness.Member, from, through int64) (lines []string) {
	t.Helper()
	ctx, cancel := context.WithCancel(longContext(t))
	defer cancel()
	stream, err := m.Watch(ctx)
	harness.Check(t, "opening a watch stream", err)
	createWatch(t, stream, &pb.WatchCreateRequest{Key: zero, RangeEnd: zero, StartRevision: from, PrevKv: true})
	for last := from - 1; last < through; {
		response, err := stream.Recv()
		if err != nil || response.Canceled {
			t.Fatalf("watching from revision %d, after %d: got %v, error %v", from, last, response, err)
		}
		for _, e := range response.Events {
			if last = e.Kv.ModRevision; last <= through {
				lines = append(lines, fmt.Sprint(e.Type, " ", describeVersion(e.Kv), " after ", describeVersion(e.PrevKv)))
			}
		}
	}
	return lines
}

// holdingsOf requires the store to be compacted at exactly that revision, or never if it is 1.
func holdingsOf(t *testing.T, m *harness.Member, compacted int64) holdings {
	t.Helper()
	h := holdings{Revision: revisionOf(t, m), Oldest: keysAt(t, m, compacted), Latest: keysAt(t, m, 0)}
	h.Events = eventsBetween(t, m, compacted+1, h.Revision)
	if _, err := m.Range(harness.Context(t), &pb.RangeRequest{Key: zero, Revision: compacted - 1}); err == nil && compacted > 1 {
		t.Fatalf("revision %d can be read after a compaction at %d", compacted-1, compacted)
	}
	leases, err := m.LeaseLeases(harness.Context(t), &pb.LeaseLeasesRequest{})
	harness.Check(t, "listing leases", err)
	for _, l := range leases.Leases {
		state := timeToLive(t, m, l.ID)
		slices.SortFunc(state.Keys, bytes.Compare)
		h.Rest = append(h.Rest, fmt.Sprintf("lease %x of %d s: %q", l.ID, state.GrantedTTL, state.Keys))
	}
	alarms, err := m.Alarm(harness.Context(t), &pb.AlarmRequest{})
	harness.Check(t, "listing alarms", err)
	for _, a := range alarms.Alarms {
		h.Rest = append(h.Rest, fmt.Sprintf("alarm %v of %x", a.Alarm, a.MemberID))
	}
	slices.Sort(h.Rest)
	return h
}

// wantHoldings names the first difference, since there may be millions of lines.
func wantHoldings(t *testing.T, where string, got, want holdings) {
	t.Helper()
	wantEqual(t, "revision "+where, got.Revision, want.Revision)
	for what, pair := range map[string][2][]string{
		"oldest keys": {got.Oldest, want.Oldest}, "events": {got.Events, want.Events},
		"latest keys": {got.Latest, want.Latest}, "leases and alarms": {got.Rest, want.Rest},
	} {
		g, w := pair[0], pair[1]
		for len(g) > 0 && len(w) > 0 && g[0] == w[0] {
			g, w = g[1:], w[1:]
		}
		wantEqual(t, what+" "+where, g[:min(len(g), 3)], w[:min(len(w), 3)])
	}
}

func timed(t *testing.T, what string, do func()) {
	t.Helper()
	began := time.Now()
	do()
	t.Logf("%s took %v", what, time.Since(began).Round(100*time.Millisecond))
}
