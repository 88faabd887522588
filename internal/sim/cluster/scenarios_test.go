package cluster

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
)

func TestHugeKeyCausesNoSplitLoop(t *testing.T) {
	const splitBytes = 4000
	s := newScript(t, 1, func(s *shape) { s.placement.SplitBytes, s.placement.MergeBytes = splitBytes, 0 })
	for range 10 {
		s.write(mvcc.PutTxn(&pb.PutRequest{Key: simKey(10), Value: s.value(splitBytes)}))
	}
	s.settle()
	huge := s.regionOf(10)
	s.expect(huge.Keys == 1 && huge.Bytes > 10*splitBytes, "the key is not alone in its region")
	s.expect(len(s.regions()) == 4, "isolating one key took %d splits", len(s.regions())-2)
	tape := s.record(channel.RegionCommand)
	s.pass(time.Minute)
	s.expect(len(*tape) == 0, "the driver goes on trying to split it")
}

func TestDeadRegionStopsOnlyItsOwnWriters(t *testing.T) {
	s := newScript(t, 1, func(s *shape) { s.members, s.checkpointEntries = 1, 1<<30 })
	s.tap = func(m message) bool {
		region, _ := commandOf(m)
		return m.channel == channel.RegionCommand && region == s.right
	}
	value := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value) // These bytes do not compress, and the read never fails.
	for written := 0; ; written++ {
		s.expect(written < 100, "a dead region's backlog has no bound")
		req := s.leader().submit(&write{body: mvcc.PutTxn(&pb.PutRequest{Key: simKey(boundary), Value: value})})
		s.await("an answer", func() bool { return req.answered || req.refusal != nil })
		if req.refusal != nil {
			s.expect(errors.Is(req.refusal, journal.ErrTooManyRequests), "the write failed with: %v", req.refusal)
			break
		}
		s.pass(simElection / 10)
	}
	s.expect(s.takesWrites(0), "the other region's writers were stopped")
	s.tap = nil
	s.put(boundary)
	s.settle()
}

func TestReplicaWithoutQuorumServesByTheMarksProof(t *testing.T) {
	s := newScript(t, 1, keepLogs)
	n := s.bystander(s.right)
	s.hideNextCommit(n, s.right)
	before := n.report(s.right).Applied
	s.put(boundary)
	s.await("the batch's commit", func() bool { return s.leaderOf(s.right).report(s.right).Applied > before })
	s.expect(n.report(s.right).Applied == before, "the node knows of the commit")
	n.crash()
	s.pass(simElection)
	s.deafen(nil, s.right)
	n.start()
	s.await("the replica's catching up", func() bool { return n.report(s.right).Applied > before })
	s.expect(s.readLocally(n, s.leader()) == nil, "the replica does not serve")
	s.settle()
}

func TestDeadNodesReplicasAreRebuilt(t *testing.T) {
	s := newScript(t, 1, threeOfFive)
	for _, key := range []int{10, 20, 40, 50} {
		s.split(key)
	}
	s.settle()
	n := s.leaderOf(s.right)
	n.crash()
	s.awaitNoError(func() error {
		for _, r := range s.regions() {
			if err := s.misplaced(r, s.members); err != nil {
				return err
			}
		}
		return nil
	})
	s.settle()
}

func TestStoresShareTheBytesAndDrain(t *testing.T) {
	s := newScript(t, 1, func(s *shape) { s.placement.Replicas = 3 })
	for key := 2; key < simKeys; key += 2 {
		if key != boundary {
			s.split(key)
		}
	}
	for range maxStores {
		s.addSomeStore()
		s.pass(time.Second)
	}
	s.settle()
	var sizes []int64
	for _, n := range s.listedNodes() {
		sizes = append(sizes, n.Bytes)
	}
	s.expect(len(sizes) == 6 && 5*slices.Min(sizes) >= 4*slices.Max(sizes), "the nodes hold %v bytes", sizes)

	store := s.nodes[s.members]
	s.succeed(s.order(func(d *placement.Driver, done func(error)) { d.RemoveStore(store.id, done) }))
	s.await("the store's stop", func() bool { return store.removed })
	s.settle()
}

func TestNeighboursWithNoNodeInCommonMerge(t *testing.T) {
	s := newScript(t, 1, func(s *shape) { s.members, s.placement.Replicas = 5, 2 })
	for _, from := range s.nodes {
		if holds(s.regionOf(0), from) && holds(s.regionOf(boundary), from) {
			to := s.nodes[slices.IndexFunc(s.nodes, func(n *simNode) bool { return !holds(s.regionOf(0), n) && !holds(s.regionOf(boundary), n) })]
			s.succeed(s.order(func(d *placement.Driver, done func(error)) { d.Move(s.right, from.id, to.id, done) }))
		}
	}
	shared := slices.ContainsFunc(s.nodes, func(n *simNode) bool { return holds(s.regionOf(0), n) && holds(s.regionOf(boundary), n) })
	s.expect(!shared, "the regions share a node")
	s.merge(s.right, s.left)
	s.settle()
}

func TestLeadersSpreadAndIdleRegionsAreSilent(t *testing.T) {
	s := newScript(t, 1)
	for key := 2; key < simKeys; key += 2 {
		if key != boundary {
			s.split(key)
		}
	}
	s.settle()
	s.awaitSleep()
	leaders := map[raftimpl.NodeID]int{}
	for _, r := range s.regions() {
		leaders[r.Leader]++
	}
	for _, n := range s.nodes {
		s.expect(leaders[n.id] >= simKeys/2/s.members-1, "the nodes lead %v regions", leaders)
	}
	s.expect(s.countMessages(time.Minute) == 0, "idle regions sent messages")
	s.put(0)
	s.expect(s.countMessages(time.Second) > 0, "a write woke no region")
}

// The removal of a replica is lost in a power cut, and the log of its successor on that node is not.
func TestReplacedReplicaLeavesNoLog(t *testing.T) {
	for seed := range uint64(4) {
		s := newScript(t, seed, threeOfFive)
		n := s.bystander(s.right)
		old := n.report(s.right).Serial
		other := s.nodes[slices.IndexFunc(s.nodes, func(other *simNode) bool { return !holds(s.regionOf(boundary), other) })]
		s.succeed(s.order(func(d *placement.Driver, done func(error)) { d.Move(s.right, n.id, other.id, done) }))
		s.tap = func(m message) bool { return m.channel == channel.Snapshot }
		s.order(func(d *placement.Driver, done func(error)) { d.Move(s.right, other.id, n.id, done) })
		s.await("the successor", func() bool { return n.report(s.right).Serial > old })
		s.pass(simElection / 2)
		n.crash()
		s.pass(flushWait)
		s.expect(!holds(s.regionOf(boundary), n), "the successor was not removed")
		s.settle()
	}
}

// A restart may find a replica's old safe point, so the engine must not have discarded above it.
func TestPowerCutWhileTheSafePointMoves(t *testing.T) {
	s := newScript(t, 1)
	for round, served := 0, false; !served; round++ {
		s.expect(round < 20, "no power cut lost the new safe point")
		old := s.model.revision
		s.fill()
		s.fill()
		s.leader().submit(&write{body: &pb.CompactionRequest{Revision: int64(s.model.revision)}})
		s.await("the safe point's move", func() bool { return s.reached["safe point moved"] > round })
		s.pass(2 * simElection)
		n := s.bystander()
		n.restart()
		v, req := s.leader().parts.Journal.View(), everything()
		req.Revision, req.RangeEnd = int64(old), simKey(boundary)
		err := n.checkRange(mvcc.Snapshot{Reader: n.regions.Reads.LocalReader(v.Ledger, v.Revision), Revision: v.Revision}, req)
		s.expect(err == nil || errors.Is(err, mvcc.ErrCompacted), "reading below the new safe point: %v", err)
		served = err == nil
		s.settle()
	}
}

func TestSafePointMovesThoughLeadersChange(t *testing.T) {
	s := newScript(t, 1)
	s.fill()
	s.leader().submit(&write{body: &pb.CompactionRequest{Revision: int64(s.model.revision)}})
	for range 3 {
		s.expect(s.reached["safe point moved"] == 0, "the safe point moved while the deduplication table could still need it")
		s.pass(30 * time.Second)
		s.leader().parts.Journal.Group().TransferLeadership(0)
		s.pass(2 * simElection)
	}
	s.expect(s.leader().parts.Journal.View().SafePoint > 0, "90 s after a compaction, its versions are still kept")
}

// A load in key order leaves such regions behind it, each of which would hold on to megabytes.
func TestQuietRegionKeepsNoLog(t *testing.T) {
	s := newScript(t, 1, keepLogs)
	tape := s.record(channel.RegionCommand)
	s.expect(s.takesWrites(boundary), "no batch was shipped")
	stale := s.toAll(*tape)
	s.split(boundary + 10)
	s.pass(flushWait)
	before := s.leaderOf(s.right).report(s.right).Applied
	s.play(stale)
	s.await("a stale batch's entry", func() bool { return s.leaderOf(s.right).report(s.right).Applied > before })
	s.pass(flushWait)
	for _, n := range s.nodes {
		serial := n.report(s.right).Serial
		n.crash()
		_, logs, err := wal.Open(n.wal, wal.Options{})
		log, found := logs[wal.LogID{Group: raftimpl.GroupID(s.right), Serial: serial}]
		s.expect(found && len(log.Entries) == 0, "node %v keeps %d entries: %v", n.id, len(log.Entries), err)
	}
}
