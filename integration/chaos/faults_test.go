package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const electionTimeout = 500 * time.Millisecond

// nemesis does the harm, on the test's goroutine.
type nemesis struct {
	t       *testing.T
	rand    *rand.Rand
	cluster *harness.Cluster
	network *network
	ids     map[*harness.Member]uint64
	// former are the members that have been replaced.
	former []*harness.Member
	log    []string
}

// fault returns what undoes it.
type fault struct {
	name   string
	strike func(n *nemesis, victim *harness.Member) (heal func())
}

var faults = []fault{
	{"kill", func(_ *nemesis, m *harness.Member) func() { m.Kill(); return m.Start }},
	{"pause", func(_ *nemesis, m *harness.Member) func() { m.Pause(); return m.Resume }},
	{"terminate", (*nemesis).terminate},
	{"partition", func(n *nemesis, m *harness.Member) func() { return n.delay(m, cut, cut) }},
	{"deafen", func(n *nemesis, m *harness.Member) func() { return n.delay(m, cut, 0) }},
	{"mute", func(n *nemesis, m *harness.Member) func() { return n.delay(m, 0, cut) }},
	{"slow down", func(n *nemesis, m *harness.Member) func() {
		return n.delay(m, n.within(electionTimeout/4), n.within(electionTimeout/4))
	}},
	{"reset", func(n *nemesis, m *harness.Member) func() { n.network.reset(n.ids[m]); return func() {} }},
}

func (n *nemesis) within(d time.Duration) time.Duration {
	return time.Duration(n.rand.Int64N(int64(d)))
}

func (n *nemesis) note(format string, args ...any) {
	n.log = append(n.log, time.Now().UTC().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

func (n *nemesis) terminate(m *harness.Member) func() {
	// A process that has only just started has no handler for the signal yet.
	m.AwaitReady()
	if status := m.Terminate(); status != 0 {
		n.t.Errorf("%s ended with status %d after SIGTERM", m.Name, status)
	}
	return m.Start
}

// delay affects the links with all other members, or sometimes with just one.
func (n *nemesis) delay(m *harness.Member, inward, outward time.Duration) func() {
	others := n.cluster.Except(m)
	if n.rand.IntN(4) == 0 {
		others = others[n.rand.IntN(len(others)):][:1]
	}
	for _, other := range others {
		n.network.set(link{n.ids[other], n.ids[m]}, inward)
		n.network.set(link{n.ids[m], n.ids[other]}, outward)
	}
	return n.network.mend
}

// strike hits the leader more often than not, and sometimes a second member before the first has recovered.
func (n *nemesis) strike(f fault) {
	victim := n.cluster.Leader()
	if n.rand.IntN(5) < 2 {
		victim = n.cluster.Member(n.rand.IntN(len(n.cluster.Members)))
	}
	n.note("%s %s", f.name, victim.Name)
	defer f.strike(n, victim)()
	time.Sleep(n.within(4 * electionTimeout))
	if n.rand.IntN(3) == 0 {
		others := n.cluster.Except(victim)
		second, f := others[n.rand.IntN(len(others))], faults[n.rand.IntN(2)]
		n.note("also %s %s", f.name, second.Name)
		defer f.strike(n, second)()
		time.Sleep(n.within(2 * electionTimeout))
	}
}

func (n *nemesis) killAll() {
	n.note("kill all")
	n.cluster.KillAll()
	n.cluster.StartAll()
}

// rot flips any one byte of a member's tables, and waits until that is put right.
func (n *nemesis) rot() {
	const emptied = "emptied this node's damaged store, to refill it from the others"
	m := n.cluster.Member(n.rand.IntN(len(n.cluster.Members)))
	// After a clean stop every table is whole, and in use.
	restart := n.terminate(m)
	tables, err := filepath.Glob(filepath.Join(m.StoreFolder(), "*.sst"))
	harness.Check(n.t, "listing the tables", err)
	path := tables[n.rand.IntN(len(tables))]
	data, err := os.ReadFile(path)
	harness.Check(n.t, "reading a table", err)
	offset := n.rand.IntN(len(data))
	data[offset] ^= 0xff
	harness.Check(n.t, "writing a table", os.WriteFile(path, data, 0o600))
	n.note("flip byte %d of %d in %s on %s", offset, len(data), filepath.Base(path), m.Name)

	before := m.Logged(emptied)
	restart()
	harness.Eventually(n.t, m.Name+" to be refilled", func() error {
		if time.Sleep(electionTimeout / 2); m.Logged(emptied) == before {
			return errors.New("it keeps its store")
		}
		return nil
	})
}

// insist repeats a change of members until it succeeds, or fails because an earlier attempt did.
func (n *nemesis) insist(what string, done error, change func(context.Context) error) {
	harness.Eventually(n.t, what, func() error {
		ctx, cancel := context.WithTimeout(n.t.Context(), 5*time.Second)
		defer cancel()
		if err := change(ctx); err != nil && !errors.Is(rpctypes.Error(err), done) {
			return err
		}
		return nil
	})
}

// replace gives a new member the client address of one that it removes, and crashes another while the new one joins.
func (n *nemesis) replace() {
	c := n.cluster
	old := c.Member(n.rand.IntN(len(c.Members)))
	via, next := c.Except(old)[0], c.ConfigureJoiner(fmt.Sprint("m", len(n.ids)))
	n.note("replace %s by %s", old.Name, next.Name)
	n.insist("a removal", rpctypes.ErrMemberNotFound, func(ctx context.Context) error {
		_, err := via.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: n.ids[old]})
		return err
	})
	old.Abandon()
	c.Drop(old)
	n.former = append(n.former, old)

	next.Stubs, next.ClientAddress = old.Stubs, old.ClientAddress
	for _, flag := range []string{"--listen-client-urls", "--advertise-client-urls"} {
		next.Flags[flag] = old.Flags[flag]
	}
	n.network.front(next)
	n.insist("an addition", rpctypes.ErrPeerURLExist, func(ctx context.Context) error {
		_, err := via.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{next.PeerURL()}, IsLearner: true})
		return err
	})
	c.Join(next)
	n.ids[next] = next.ID()
	victim := c.Member(n.rand.IntN(len(c.Members)))
	n.note("kill %s", victim.Name)
	victim.Kill()
	victim.Start()
	n.insist("a promotion", rpctypes.ErrMemberNotLearner, func(ctx context.Context) error {
		_, err := via.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: n.ids[next]})
		return err
	})
	c.StartAll()
}

// logged counts a message over all the members that there have been.
func (n *nemesis) logged(message string) (count int) {
	for _, m := range slices.Concat(n.cluster.Members, n.former) {
		count += m.Logged(message)
	}
	return count
}
