package cluster

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/trace"
)

func members(count int) func(*shape) { return func(s *shape) { s.members = count } }

// readOn holds a read of one key to the model, if it succeeds.
func (s *script) readOn(n *simNode, key int) error {
	v := n.parts.Journal.View()
	keys := mvcc.Snapshot{Reader: n.regions.Reads.Reader(s.t.Context(), v.Ledger, v.Revision), Revision: v.Revision}
	return n.checkRange(keys, &pb.RangeRequest{Key: simKey(key)})
}

func (s *script) expectReads(keys ...int) {
	s.t.Helper()
	for _, n := range s.runningMembers() {
		for _, key := range keys {
			err := s.readOn(n, key)
			s.expect(err == nil, "reading key %d on node %v: %v", key, n.id, err)
		}
	}
}

func (s *script) awaitCorrupt(nodes ...raftimpl.NodeID) {
	s.t.Helper()
	s.await("the alarms", func() bool {
		return s.leader() != nil && !slices.ContainsFunc(nodes, func(id raftimpl.NodeID) bool {
			return !slices.Contains(s.leader().parts.Journal.View().Alarms, journal.Alarm{Member: id, Type: pb.AlarmType_CORRUPT})
		})
	})
	s.pass(4 * simScrub)
	s.expect(s.reached["reseed"] == 0, "a node gave up its copy")
}

func TestEveryKindOfDamageIsFoundAndRepaired(t *testing.T) {
	for _, kind := range []rotKind{rotFails, rotHides, rotHidesSilently, rotAlters} {
		for _, leads := range []bool{false, true} {
			t.Run(fmt.Sprint(kind, leads), func(t *testing.T) {
				s := newScript(t, 1)
				n := s.leader()
				if !leads {
					n = s.bystander(s.right)
				}
				if n.damage(kind, simKey(boundary)); kind <= rotHides {
					s.expectReads(boundary)
				}
				s.settle()
				s.expect(s.reached["reseed"] == 1, "%d reseeds", s.reached["reseed"])
			})
		}
	}
}

func TestOneOfTwoMembersIsReseeded(t *testing.T) {
	for _, kind := range []rotKind{rotFails, rotHidesSilently} {
		s := newScript(t, 1, members(2))
		s.leader().damage(kind, simKey(boundary))
		s.settle()
	}
}

func TestMembersDamagedInDifferentRegionsRepairEachOther(t *testing.T) {
	for seed := range uint64(5) {
		s := newScript(t, seed)
		s.split(boundary / 2)
		s.settle()
		keys := []int{0, boundary / 2, boundary}
		for i, n := range s.nodes {
			n.damage(rotFails, simKey(keys[i]))
		}
		s.expectReads(keys...)
		s.settle()
		s.expect(s.reached["reseed"] == 3, "%d reseeds", s.reached["reseed"])
	}
}

func TestADamagedChangeIndexIsNotWhatOthersAreReseededFrom(t *testing.T) {
	s := newScript(t, 1, func(s *shape) { s.checkpointEntries = 1 })
	s.pass(flushWait)
	leader := s.leader()
	for _, n := range s.nodes {
		n.damage(rotFails, simKey(int(n.id%2)*boundary))
	}
	leader.rot = &rot{kind: rotFails, generation: leader.parts.Journal.View().Index.Generation()}
	s.settle()
}

func TestADamagedMemberKeepsItsCopyWhileAnotherIsDown(t *testing.T) {
	s := newScript(t, 1)
	s.nodes[0].crash()
	s.nodes[1].damage(rotFails, simKey(boundary))
	s.pass(4 * simScrub)
	s.fill()
	s.expectReads(0, boundary)
	s.expect(s.traced[trace.ReplicaDamaged] > 0 && s.reached["reseed"] == 0, "it was not found out, or was reseeded")
	s.settle()
}

func TestCorruptIsRaisedWhenNoReplicaIsWhole(t *testing.T) {
	s := newScript(t, 1)
	s.mayBeCorrupt = true
	for i, n := range s.nodes {
		n.damage(rotFails, simKey(boundary+i))
	}
	s.awaitCorrupt(1, 2, 3)
	s.expectReads(0, boundary, boundary+1, boundary+2)
}

func TestASoleMemberRefusesOnlyWhatIsDamaged(t *testing.T) {
	s := newScript(t, 1, members(1))
	s.mayBeCorrupt = true
	s.nodes[0].damage(rotFails, simKey(boundary))
	err := s.readOn(s.nodes[0], boundary)
	s.expect(errors.Is(err, mvcc.ErrDamaged), "the damaged key gave %v", err)
	s.awaitCorrupt(1)
	s.expectReads(0, boundary+1)
}

func TestASoleMemberNoticesAMissingRecord(t *testing.T) {
	s := newScript(t, 1, members(1))
	s.mayBeCorrupt = true
	s.nodes[0].damage(rotHidesSilently, simKey(boundary))
	s.awaitCorrupt(1)
}

func TestTwoCopiesThatDifferRaiseCorrupt(t *testing.T) {
	s := newScript(t, 1, members(2))
	s.mayBeCorrupt = true
	s.nodes[0].damage(rotAlters, simKey(boundary))
	s.awaitCorrupt(1, 2)
}

func TestAStaleMessageRevivesNoReplicaOnAReseededNode(t *testing.T) {
	s := newScript(t, 1)
	n := s.bystander(s.right)
	var stale []message
	s.tap = func(m message) bool {
		if m.to == n.id && m.from != n.id && m.channel == 0 {
			stale = append(stale, m)
		}
		return false
	}
	s.fill()
	s.pass(simElection)
	s.tap = nil
	s.merge(s.right, s.left)
	s.settle()
	n.damage(rotFails, simKey(boundary))
	s.settle()
	for _, m := range stale {
		s.resend(m)
	}
	s.pass(simElection)
	s.expect(len(stale) > 0 && n.report(s.right).Serial == 0, "the merged region's replica is back")
}

func TestASplitAmongReseededNodesIsNoLoss(t *testing.T) {
	s := newScript(t, 1)
	for _, n := range s.nodes {
		n.reseeded = true
		n.restart()
	}
	s.settle()
	// The driver hears of the new region while the last it has of each node is a child with no state yet.
	stateless := func(rp multiregion.Report) bool { return rp.Region == nil }
	for _, n := range s.nodes {
		n.loop.stalls = func() bool { return slices.ContainsFunc(n.regions.Replicas.Reports(), stateless) }
	}
	for key := 1; key < 5; key++ {
		s.split(key)
	}
	s.settle()
}

func TestACopyIsKeptIfTheOtherHasDamageThatNobodyHasMet(t *testing.T) {
	s := newScript(t, 1, members(2))
	s.mayBeCorrupt = true
	s.awaitPasses()
	n := s.node(3 - s.leader().id)
	s.leader().damage(rotFails, simKey(boundary))
	n.damage(rotFails, simKey(boundary+1))
	s.expectReads(boundary + 1)
	s.awaitCorrupt(1, 2)
	s.expectReads(boundary, boundary+1)
}

// awaitPasses returns as all nodes end a pass, so that the next is far off.
func (s *script) awaitPasses() {
	left := len(s.running())
	for _, n := range s.running() {
		n.regions.Scrubber.Scrub(func() { left-- })
	}
	s.await("the passes", func() bool { return left == 0 })
}

func TestASnapshotDoesNotPassOnAMissingRecord(t *testing.T) {
	s := newScript(t, 1)
	n := s.bystander(s.right)
	n.crash()
	s.put(boundary + 1)
	s.pass(flushWait)
	source := s.leaderOf(s.right)
	s.awaitPasses()
	source.damage(rotHidesSilently, simKey(boundary))
	n.start()
	s.settle()
	s.expect(s.reached["reseed"] == 1, "%d reseeds", s.reached["reseed"])
}

func TestADamagedNodePassesOnNoCompactedVersions(t *testing.T) {
	s := newScript(t, 1)
	source, behind := s.leaderOf(s.right), s.bystander(s.right)
	before := s.model.revision
	source.damage(rotHidesSilently, simKey(boundary))
	hidden := *source.rot
	source.rot = nil
	behind.crash()
	s.put(boundary)
	s.put(boundary)
	s.leader().submit(&write{body: &pb.CompactionRequest{Revision: int64(s.model.revision)}})
	s.cutLogs()

	// With the third node down, the damaged one has the only copy to send.
	for _, n := range s.running() {
		if n != source {
			n.crash()
		}
	}
	hidden.kind, source.rot = rotHides, &hidden
	source.platform.Store.NoteDamage(errRot)
	behind.start()
	s.await("the snapshot", func() bool { return behind.report(s.right).Bytes == source.report(s.right).Bytes })
	s.pass(flushWait)
	v := behind.parts.Journal.View()
	keys := mvcc.Snapshot{Reader: behind.regions.Reads.LocalReader(v.Ledger, v.Revision), Revision: v.Revision}
	err := behind.checkRange(keys, &pb.RangeRequest{Key: simKey(boundary), Revision: int64(before)})
	s.expect(errors.Is(err, mvcc.ErrCompacted), "a version that nobody vouches for was read, with the error %v", err)
}

func TestTheLeaderIsReseededFirstIfNoOtherCanBe(t *testing.T) {
	s := newScript(t, 1, members(2))
	leader := s.leader()
	leader.damage(rotHides, simKey(boundary))
	s.node(3-leader.id).damage(rotHides, []byte("no region's key"))
	s.settle()
}

func TestAMissingRecordIsNoDispute(t *testing.T) {
	s := newScript(t, 1, members(2))
	leader := s.leaderOf(s.right)
	behind := s.node(3 - leader.id)
	s.hideNextCommit(behind, s.right)
	s.awaitPasses()
	s.put(boundary + 1)
	s.await("one replica to be ahead", func() bool { return leader.report(s.right).Bytes > behind.report(s.right).Bytes })
	leader.damage(rotHidesSilently, simKey(boundary))
	scrubbed := false
	behind.regions.Scrubber.Scrub(func() { scrubbed = true })
	s.await("the pass", func() bool { return scrubbed })
	s.settle()
}

func TestRegionsThatAreWholeOnDifferentNodesDoNotMerge(t *testing.T) {
	s := newScript(t, 1, members(2))
	s.nodes[0].damage(rotHides, simKey(0))
	s.nodes[1].damage(rotHides, simKey(boundary))
	s.pass(simScrub)
	s.expect(s.result(s.startMerge(s.right, s.left)) != nil, "they merged")
}

func TestAnIndexThatWasTrimmedAfterTheCheckpointIsNotDamaged(t *testing.T) {
	s := newScript(t, 1, func(s *shape) { s.checkpointEntries = 1 << 20 }, keepLogs)
	n := s.nodes[0]
	for range 2 {
		s.fill()
		s.fill()
		saved := false
		n.parts.Journal.Checkpoint(func() { saved = true })
		s.await("a checkpoint", func() bool { return saved })
	}
	s.fill()
	s.fill()
	s.leader().submit(&write{body: &pb.CompactionRequest{Revision: int64(s.model.revision)}})
	s.pass(90 * time.Second)
	must(t, n.platform.Store.Flush())
	n.restart()
	must(t, n.parts.Journal.VerifyIndex())
}

func drain(source host.SnapshotSource) (err error) {
	defer source.Close()
	for err == nil {
		_, err = source.Next()
	}
	return err
}

func TestAJournalSnapshotIsNotFinishedFromATrimmedIndex(t *testing.T) {
	s := newScript(t, 1, func(s *shape) { s.checkpointEntries = 1 })
	n := s.leader()
	source := n.parts.Journal.OpenSnapshot()
	s.cutLogs()
	s.cutLogs()
	n.submit(&write{body: &pb.CompactionRequest{Revision: int64(s.model.revision)}})
	s.pass(90 * time.Second)
	s.expect(!errors.Is(drain(source), io.EOF), "it went without its first pages")
	s.expect(n.platform.Store.Damage() == nil, "the trim was taken for damage")
}

func TestAJournalSnapshotFindsAMissingPage(t *testing.T) {
	s := newScript(t, 1, func(s *shape) { s.checkpointEntries = 1 })
	s.cutLogs()
	n := s.leader()
	n.rot = &rot{kind: rotHidesSilently, generation: n.parts.Journal.View().Index.Generation()}
	_ = drain(n.parts.Journal.OpenSnapshot())
	s.expect(n.platform.Store.Damage() != nil, "it went unnoticed")
}

func TestTotalsFromASplitOverDamageAreNotTrustedAfterARestart(t *testing.T) {
	s := newScript(t, 1)
	s.nodes[0].crash()
	n := s.nodes[1]
	n.damage(rotFails, simKey(boundary))
	s.expectReads(boundary)
	s.await("the lead on the sound node", func() bool { return s.leaderOf(s.right) == s.nodes[2] })
	s.startSplit(boundary + 10)
	s.awaitEvent(trace.ReplicaSplit, n)
	s.pass(flushWait)
	n.restart()
	s.await("its journal", func() bool { return n.parts.Journal.View().Revision == s.model.revision })

	v := n.parts.Journal.View()
	keys := mvcc.Snapshot{Reader: n.regions.Reads.Reader(t.Context(), v.Ledger, v.Revision), Revision: v.Revision}
	err := n.checkRange(keys, &pb.RangeRequest{Key: simKey(boundary + 10), RangeEnd: []byte{0}, CountOnly: true})
	s.expect(err == nil, "counting: %v", err)
	s.settle()
}

func TestALostVersionIsStillFoundAfterACompactionOrASplit(t *testing.T) {
	for _, splits := range []bool{false, true} {
		s := newScript(t, 1, members(1))
		s.mayBeCorrupt = true
		n := s.nodes[0]
		s.put(boundary + 1)
		compactAt, firstVersion := s.model.revision, engine.Version(s.model.revision)
		s.put(boundary + 1)
		s.put(boundary)
		s.pass(flushWait)
		// A restart forgets the list of replaced versions, so the compaction has to scan.
		n.restart()
		s.settle()
		s.awaitPasses()
		n.damage(rotHidesSilently, simKey(boundary+1))
		n.rot.through = firstVersion
		if splits {
			s.split(boundary + 10)
		} else {
			s.leader().submit(&write{body: &pb.CompactionRequest{Revision: int64(compactAt)}})
		}
		s.pass(flushWait)
		n.restart()
		s.await("a leader", func() bool { return s.leader() != nil })
		s.awaitPasses()
		s.expect(n.report(s.right).Damaged, "splits %v: the replica that lost a version passes for whole", splits)
	}
}

func TestADamagedLeaderHandsOverToTheReplicaThatKeptUp(t *testing.T) {
	s := newScript(t, 1)
	leader := s.leaderOf(s.right)
	lagging := s.nodes[slices.IndexFunc(s.nodes, func(n *simNode) bool { return n != leader })]
	lagging.crash()
	s.split(boundary + 10)
	s.fill()
	s.cutLogs()
	s.expect(s.leaderOf(s.right) == leader, "the lead has moved")
	// It comes back just as the damage is met, and its first offer of a snapshot meets that too.
	leader.damage(rotFails, simKey(boundary))
	lagging.start()
	s.settle()
}
