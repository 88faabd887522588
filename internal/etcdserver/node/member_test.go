package node

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
	"github.com/hmetcd/hmetcd/internal/sim/simnet"
)

// simScheduler lets the simulated loop run while a call waits.
type simScheduler struct{ sim *simloop.Simulator }

func (s simScheduler) Wait(_ context.Context, done <-chan struct{}, timeout time.Duration) error {
	isDone := func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	}
	if !s.sim.RunUntil(cmp.Or(timeout, time.Hour), isDone) {
		return request.ErrTimeout
	}
	return nil
}

func (simScheduler) Stopped() bool { return false }

// machine is the disks of member 1, which outlast its runs.
type machine struct {
	t            *testing.T
	random       *rand.Rand
	sim          *simloop.Simulator
	net          *simnet.Network
	wal, journal *simdisk.Dir
	engine       *simengine.Engine
	founders     []journal.Member

	loop *simloop.Loop
	boot journal.Boot
}

func newMachine(t *testing.T, founders ...journal.Member) *machine {
	random := rand.New(rand.NewPCG(1, 0))
	sim := simloop.New(random)
	return &machine{
		t: t, random: random, sim: sim, net: simnet.New(sim, random),
		wal: simdisk.New(), journal: simdisk.New(), engine: simengine.New(1 << 20), founders: founders,
	}
}

// start kills the member's last run, starts it anew, and reports whether it was ready within a minute.
func (c *machine) start() (m *Member, ready bool) {
	if c.loop != nil {
		c.loop.Stop()
	}
	c.loop = c.sim.NewLoop()
	c.boot++
	p := &Platform{
		Self: 1, Loop: c.loop, Network: c.net.Join(1, c.loop), Rand: c.random, Logger: slog.New(slog.DiscardHandler),
		Fail: func(err error) { c.t.Fatal(err) },
		Raft: RaftConfig{Heartbeat: 100 * time.Millisecond, ElectionTimeout: time.Second},
	}
	var err error
	p.Host, err = host.Open(p.HostConfig(c.wal))
	expect.Error(c.t, err, nil)
	expect.Error(c.t, p.OpenMVCC(c.engine), nil)
	tokens, err := auth.NewTokens(auth.Config{}, p.Logger)
	expect.Error(c.t, err, nil)
	untimed := prometheus.ObserverFunc(func(float64) {})
	m, err = OpenMember(c.t.Context(), p, Config{
		Cluster: 1, Boot: c.boot, Journal: JournalConfig{Dir: c.journal, Founders: c.founders, CheckpointEntries: 1000},
		NodesChanged: func(nodes []multiregion.Address) {
			var ids []raftimpl.NodeID
			for _, a := range nodes {
				ids = append(ids, a.ID)
			}
			p.Host.SetNodes(ids)
		},
		Placement: plan.Policy{SplitBytes: 1 << 20}, Tokens: tokens, Scheduler: simScheduler{c.sim}, Reads: untimed, Writes: untimed,
	})
	expect.Error(c.t, err, nil)
	m.Join(&pb.Member{Name: "a", ClientURLs: []string{"http://a"}}, func() { ready = true })
	c.sim.RunUntil(time.Minute, func() bool { return ready })
	return m, ready
}

func (c *machine) put(m *Member, key string, lease int64) {
	_, err := m.KV.Put(c.t.Context(), &pb.PutRequest{Key: []byte(key), Value: []byte("v"), Lease: lease})
	expect.Error(c.t, err, nil)
}

func (c *machine) countKeys(m *Member) int64 {
	resp, err := m.KV.Range(c.t.Context(), &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	expect.Error(c.t, err, nil)
	return resp.Count
}

func TestAMemberIsReadyOnceItHasAllThatItsLastRunCommitted(t *testing.T) {
	c := newMachine(t, journal.Member{ID: 1})
	m, ready := c.start()
	expect.Equal(t, "ready", ready, true)
	expect.Equal(t, "the published name", m.Journal.View().Members[0].Name, "a")
	c.put(m, "a", 0)
	c.put(m, "b", 0)

	m, ready = c.start()
	expect.Equal(t, "ready after a restart", ready, true)
	expect.Equal(t, "the revision", m.Journal.View().Revision, 3)
	expect.Equal(t, "keys", c.countKeys(m), 2)
	expect.Equal(t, "a lone member has something to hand over", m.HandOver(), false)
}

func TestOnlyALoneLeaderReadsWithoutARound(t *testing.T) {
	c := newMachine(t, journal.Member{ID: 1})
	m, _ := c.start()
	_, err := m.Membership.Add(t.Context(), &pb.MemberAddRequest{PeerURLs: []string{"http://b"}})
	expect.Error(t, err, nil)
	_, err = m.Path.Views.Linearizable(t.Context())
	expect.Error(t, err, request.ErrTimeout)

	c = newMachine(t, journal.Member{ID: 1})
	m, _ = c.start()
	c.loop.Stop()
	_, err = m.Path.Views.Linearizable(t.Context())
	expect.Error(t, err, nil)
}

func TestAMemberWithoutAQuorumKeepsTryingToJoin(t *testing.T) {
	m, ready := newMachine(t, journal.Member{ID: 1}, journal.Member{ID: 2}).start()
	expect.Equal(t, "ready", ready, false)
	expect.Equal(t, "the counters", m.Counters(), Counters{WritesFailed: 1, WritesWaiting: 1})
}

func TestLeasesExpireOnTimeAndAreCountedApartFromRevocations(t *testing.T) {
	c := newMachine(t, journal.Member{ID: 1})
	m, _ := c.start()
	for id, key := range []string{"expires", "revoked"} {
		_, err := m.Leases.Grant(t.Context(), &pb.LeaseGrantRequest{ID: int64(id + 1), TTL: 5})
		expect.Error(t, err, nil)
		c.put(m, key, int64(id+1))
	}
	_, err := m.Leases.Revoke(t.Context(), &pb.LeaseRevokeRequest{ID: 2})
	expect.Error(t, err, nil)
	c.sim.Run(4500 * time.Millisecond)
	expect.Equal(t, "keys before the TTL", c.countKeys(m), 1)
	c.sim.Run(time.Second)
	expect.Equal(t, "keys after the TTL", c.countKeys(m), 0)
	expect.Equal(t, "the counters", m.Counters(), Counters{Puts: 2, PutBytes: 16, Deletions: 2, LeasesRevoked: 2, LeasesExpired: 1, LeaderChanges: 1})
}
