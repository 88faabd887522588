package sequencer

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func (g *rig) stage(id raftimpl.NodeID) multiregion.Stage {
	m, _ := g.state.Member(id)
	return m.Stage
}

func (g *rig) publishAs(id raftimpl.NodeID) {
	t := g.fetch(&pb.Member{Name: "name"})
	t.ID.Member = id
	g.finish(t, nil)
}

func TestALearnerIsPromotedOnlyWithTheJournalAndItsRegions(t *testing.T) {
	g := newRig(t)
	g.maxLearners = 1
	id := g.do(&pb.MemberAddRequest{PeerURLs: []string{"a"}, IsLearner: true}, nil).Member
	promote := func(caughtUp bool, want error) {
		t.Helper()
		task := g.fetch(&pb.MemberPromoteRequest{ID: uint64(id)})
		task.caughtUp = caughtUp
		g.finish(task, want)
	}
	promote(true, journal.ErrLearnerNotReady)
	g.publishAs(id)
	expect.Equal(t, "the stage after the first start", g.stage(id), multiregion.Joining)
	promote(true, journal.ErrLearnerNotReady)

	settled, _ := g.state.Member(id)
	settled.Stage = multiregion.Settled
	g.run(&task{own: Always(settled)})
	promote(false, journal.ErrLearnerNotReady)
	promote(true, nil)
	expect.Equal(t, "the stage after the promotion", g.stage(id), multiregion.Joining)
}

func TestTheLastMemberThatHoldsRegionsStays(t *testing.T) {
	g := newRig(t)
	first := &pb.MemberRemoveRequest{ID: 1}
	g.do(first, journal.ErrNotEnoughStarted)
	id := g.do(&pb.MemberAddRequest{PeerURLs: []string{"a"}}, nil).Member
	g.do(first, journal.ErrNotEnoughStarted)
	g.publishAs(id)
	g.do(first, nil)
	g.do(&pb.MemberRemoveRequest{ID: uint64(id)}, journal.ErrNotEnoughStarted)
	g.publishAs(1)
	expect.Equal(t, "the stage of a leaving member that has restarted", g.stage(1), multiregion.Leaving)
}

func TestARemovedMembersResendIsNotAppliedAgain(t *testing.T) {
	g := newRig(t)
	write := g.fetch(put("key", "value", 0))
	g.finish(write, nil)
	var entry wire.Writer
	expect.Equal(t, "whether a removal changes the group", g.decide(&task{own: Always(journal.RemoveMember{ID: 1})}, g.now, &entry), true)
	expect.Equal(t, "whether the resend was logged", g.run(write), false)
	expect.Equal(t, "the key's version", g.version("key"), 1)
}

func TestAMemberCannotTakeAStoresURL(t *testing.T) {
	g := newRig(t)
	for _, task := range []*task{g.fetch(&pb.MemberAddRequest{PeerURLs: []string{"a", "b"}}), g.fetch(&pb.MemberUpdateRequest{ID: 1, PeerURLs: []string{"b"}})} {
		task.storeURLs = []string{"b"}
		g.finish(task, journal.ErrPeerURLExists)
	}
}
