package cluster

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/pause"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// ask sees a request through on a member, and returns what the model made of it.
func (s *script) ask(n *simNode, req *write) error {
	s.t.Helper()
	req.answered, req.refusal = false, nil
	n.submit(req)
	s.await("an answer", func() bool { return req.answered || req.refusal != nil })
	return errors.Join(req.refusal, req.err)
}

func (s *script) expectAnswer(n *simNode, body proto.Message, want error) {
	s.t.Helper()
	err := s.ask(n, &write{body: body})
	s.expect(errors.Is(err, want), "%v ended with %v, want %v", body, err, want)
}

func (s *script) somePut() *pb.TxnRequest {
	return mvcc.PutTxn(&pb.PutRequest{Key: simKey(0), Value: s.value(0)})
}

func (n *simNode) isPaused() bool { return n.platform.Host.Space(n.id) == raftimpl.SpacePaused }

// pauseBystander leaves a bystander short of disk, and returns it once it has paused.
func (s *script) pauseBystander() *simNode {
	s.t.Helper()
	n := s.bystander()
	n.measure(diskShort)
	s.await("the pause", n.isPaused)
	return n
}

func (s *script) awaitAlarms(on ...*simNode) {
	s.t.Helper()
	s.await("the NOSPACE alarms", func() bool {
		return len(s.model.noSpace) == len(on) && !slices.ContainsFunc(on, func(n *simNode) bool { return !slices.Contains(s.model.noSpace, n.id) })
	})
}

func TestAShortLeaderHandsOverPausesAndComesBack(t *testing.T) {
	s := newScript(t, 1)
	n := s.leader()
	underWay := n.submit(&write{body: s.somePut()})
	n.measure(diskShort)
	s.await("the pause", n.isPaused)
	s.expect(underWay.answered, "a write that was under way was left waiting")
	s.expect(errors.Is(refusalOf(n), pause.ErrPaused), "it still takes requests")
	s.pass(simElection)
	s.expect(s.leader() != n && !n.report(s.left).Leads && !n.report(s.right).Leads, "it still leads something")

	logged, applied := n.parts.Journal.Group().LastIndex(), n.report(s.left).Applied
	s.cutLogs()
	s.split(10)
	s.expect(s.takesWrites(0) && s.takesWrites(boundary), "the regions take no writes")
	s.expect(n.parts.Journal.Group().LastIndex() == logged && n.report(s.left).Applied == applied, "it took data")
	s.awaitSleep()

	n.restart()
	s.await("the pause after a restart", n.isPaused)
	n.measure(diskAmple)
	s.expect(refusalOf(n) == nil, "it still turns requests away")
	s.settle()
	s.expect(s.traced[trace.ShortageAlarmRaised] == 0, "NOSPACE was raised")
}

func refusalOf(n *simNode) error { return context.Cause(n.regions.Pause.Serving()) }

func TestNoSpaceLastsOnlyWhileNoQuorumHasRoom(t *testing.T) {
	for name, c := range map[string]struct{ strike, mend func(*simNode) }{
		"a second is short": {func(n *simNode) { n.measure(diskShort) }, func(n *simNode) { n.measure(diskAmple) }},
		"a second dies":     {(*simNode).crash, (*simNode).start},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, 1)
			first := s.pauseBystander()
			for range 3 * s.checkpointEntries {
				s.put(0)
			}
			s.cutLogs()

			second := s.leader()
			c.strike(second)
			s.await("NOSPACE", func() bool { return slices.Contains(s.model.noSpace, first.id) })
			s.await("the end of the pause", func() bool { return refusalOf(first) == nil })
			s.expectAnswer(first, s.somePut(), journal.ErrNoSpace)
			s.expectAnswer(first, mvcc.DeleteTxn(&pb.DeleteRangeRequest{Key: simKey(1)}), nil)
			s.expectAnswer(first, &pb.CompactionRequest{Revision: int64(s.model.revision)}, nil)
			s.handOverJournal()
			s.pass(5 * time.Second)
			s.expect(s.traced[trace.ShortageAlarmCleared] == 0, "the alarm was cleared meanwhile")

			c.mend(second)
			s.awaitAlarms()
			s.await("the pause", first.isPaused)
			s.put(0)
			s.settle()
		})
	}
}

func TestARegionWithoutRoomRaisesNoSpaceButADeadOneDoesNot(t *testing.T) {
	s := newScript(t, 1, func(s *shape) { s.members, s.placement.Replicas = 1, 2 })
	s.succeed(s.order(func(d *placement.Driver, done func(error)) {
		d.AddStore("s1", []string{"http://s1"}, func(_ raftimpl.NodeID, err error) { done(err) })
	}))
	s.settle()
	store := s.nodes[1]
	store.measure(diskShort)
	s.awaitAlarms(store)

	// Space that is only promised clears nothing, and a leader that has just started waits to hear.
	store.measure(multiregion.Disk{Space: raftimpl.SpaceReturning})
	s.nodes[0].restart()
	s.pass(5 * time.Second)
	s.expect(s.traced[trace.ShortageAlarmCleared] == 0, "the alarm was cleared")

	store.crash()
	s.awaitAlarms()
	s.settle()
}

func TestOnlyAShortagesAlarmClearsByItself(t *testing.T) {
	s := newScript(t, 1, func(s *shape) { s.members = 1 })
	n := s.nodes[0]
	alarm := func(action pb.AlarmRequest_AlarmAction) {
		s.expectAnswer(n, &pb.AlarmRequest{Action: action, MemberID: uint64(n.id), Alarm: pb.AlarmType_NOSPACE}, nil)
	}
	n.measure(diskShort)
	s.awaitAlarms(n)
	alarm(pb.AlarmRequest_DEACTIVATE)
	s.awaitAlarms(n)
	s.expect(refusalOf(n) == nil, "the only member turns requests away")

	alarm(pb.AlarmRequest_ACTIVATE)
	s.pass(time.Second)
	n.measure(diskAmple)
	s.pass(time.Minute)
	s.expectAnswer(n, s.somePut(), journal.ErrNoSpace)
	alarm(pb.AlarmRequest_DEACTIVATE)
	s.settle()
}

func TestTheAlarmOfAClusterThatStartsShortClearsToo(t *testing.T) {
	s := newBareScript(t, 1)
	s.tap = func(m message) bool { return m.channel == channel.Format }
	s.nodes[0].measure(diskShort)
	s.nodes[1].measure(diskShort)
	s.awaitAlarms(s.nodes[0], s.nodes[1])
	s.handOverJournal()
	s.pass(time.Second)
	s.tap = nil
	s.pass(time.Second)
	s.cutAllPower()
	s.settle()
}

func TestAPausedMemberServesAgainWhenTheDriverFallsSilent(t *testing.T) {
	s := newScript(t, 1)
	n := s.pauseBystander()
	s.isolate(n)
	s.await("the end of the pause", func() bool { return refusalOf(n) == nil })
	s.settle()
}

func TestAPausedNodeIsToldWhatItWouldHold(t *testing.T) {
	s := newScript(t, 1)
	n := s.pauseBystander()
	s.write(mvcc.DeleteTxn(&pb.DeleteRangeRequest{Key: simKey(2), RangeEnd: []byte{0}}))
	s.expectAnswer(s.leader(), &pb.CompactionRequest{Revision: int64(s.model.revision)}, nil)
	want := multiregion.Share{Known: true, Bytes: s.model.size(mvcc.Span{}), Keys: 2}
	s.await("its share", func() bool { return n.regions.Pause.Outlook().Share == want })
	s.settle()
}

func TestAShortNodeTakesTheSnapshotsThatAQuorumNeedsIfTheyFit(t *testing.T) {
	s := newScript(t, 1)
	n := s.pauseBystander()
	s.cutLogs()
	s.leader().crash()
	s.awaitAlarms(n)
	s.expectAnswer(n, &pb.CompactionRequest{Revision: int64(s.model.revision)}, nil)
	compacted := func() bool { return n.parts.Journal.View().Ledger.HasCompacted(s.model.compacted) }
	s.pass(5 * time.Second)
	s.expect(!compacted(), "the regions committed without the short node's copies")
	n.measure(multiregion.Disk{Space: raftimpl.SpaceShort, RefusesSnapshots: true, Allowance: 1 << 20})
	s.await("the regions' compaction", compacted)
	s.settle()
}

func TestNoRegionGivesUpAVoterForOneThatIsPaused(t *testing.T) {
	s := newScript(t, 1)
	n := s.pauseBystander()
	s.cutLogs()
	leaving := s.nodes[slices.IndexFunc(s.nodes, func(other *simNode) bool { return other != n && other != s.leader() })]
	// The call itself returns only when the regions have left the member, which they must not do yet.
	removal := s.leader().submit(&write{body: &pb.MemberRemoveRequest{ID: uint64(leaving.id)}})
	s.await("the start of the removal", func() bool { return removal.applied })
	must(t, removal.err)
	s.pass(5 * time.Second)
	s.expect(s.takesWrites(0) && s.takesWrites(boundary), "a region has lost its quorum")
	s.settle()
}

func TestAMemberThatStartsShortTakesOnlyTheJournalUntilItCanServe(t *testing.T) {
	s := newScript(t, 1)
	n := s.pauseBystander()
	s.cutLogs()
	s.deafen(n, 0)
	n.restart()
	ready := false
	n.parts.Join(&pb.Member{Name: n.id.String()}, func() { ready = true })
	s.pass(3 * simElection)
	s.expect(n.platform.Host.Space(n.id) == raftimpl.SpaceCatchingUp, "it is not catching up")
	s.drop = nil
	s.await("its being ready", func() bool { return ready })
	s.await("the pause", n.isPaused)
	s.settle()
}

func TestANodeKnowsADriverThatIgnoresShortages(t *testing.T) {
	s := newScript(t, 1)
	unheeded := func() bool { return s.nodes[0].regions.Pause.Outlook().Unheeded }
	s.expect(!unheeded(), "it takes the driver for one of format 1")
	s.tap = func(m message) bool { return m.channel == channel.Notice }
	s.await("its noticing", unheeded)
	s.tap = nil
	s.await("the next notice", func() bool { return !unheeded() })
}
