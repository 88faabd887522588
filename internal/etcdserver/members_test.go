package etcdserver

import (
	"errors"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/recovery"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func waitFor(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(request.RetryPause) {
		if time.Now().After(deadline) {
			t.Fatalf("never came to pass: %s", what)
		}
	}
}

// startMembers runs real members in this process, where a test can reach their stores.
func startMembers(t *testing.T, count int, c Config) (members []*Member) {
	var listeners []net.Listener
	for i := range count {
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		must(t, err)
		listeners = append(listeners, l)
		c.InitialCluster = append(c.InitialCluster, datadir.Peer{ID: raftimpl.NodeID(i + 1), Name: l.Addr().String(), URLs: []string{"http://" + l.Addr().String()}})
	}
	c.Cluster, c.Logger, c.Heartbeat, c.ElectionTimeout, c.SnapshotCount = 1, slog.New(slog.DiscardHandler), 100*time.Millisecond, time.Second, 1000
	c.Placement = plan.Policy{SplitBytes: 1 << 30}
	for i, p := range c.InitialCluster {
		c.Self, c.Name, c.PeerURLs, c.PeerListeners, c.DataDir = p.ID, p.Name, p.URLs, listeners[i:i+1], t.TempDir()
		m, err := Start(t.Context(), c)
		must(t, err)
		t.Cleanup(func() {
			// One that was ordered to reseed would start again.
			if err := m.Close(); !errors.Is(err, recovery.ErrStartAgain) {
				must(t, err)
			}
		})
		members = append(members, m)
	}
	for _, m := range members {
		select {
		case <-m.Ready():
		case err := <-m.Failed():
			t.Fatal(err)
		}
	}
	return members
}

// loneConfig is the settings of a member that is a cluster by itself.
func loneConfig(t *testing.T) Config {
	return Config{
		Name: "a", DataDir: t.TempDir(), Cluster: 1, Self: 1, InitialCluster: []datadir.Peer{{ID: 1, Name: "a"}},
		Heartbeat: 100 * time.Millisecond, ElectionTimeout: 5 * time.Second, SnapshotCount: 10_000, CatchUpEntries: 100,
		Placement: plan.Policy{SplitBytes: 1 << 20, MergeTimeout: time.Minute, RebuildDelay: time.Minute},
		Logger:    slog.New(slog.DiscardHandler),
	}
}
