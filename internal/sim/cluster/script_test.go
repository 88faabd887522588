package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// flushWait is enough for an engine to be flushed, and so for logs to be cut.
	flushWait = 4 * time.Second
	// boundary is the key at which a script's two regions meet.
	boundary = 30
)

// script is a world whose regions change only when a test says so.
type script struct {
	*world
	// left holds the keys below boundary, and is the target of merges. right is their source.
	left, right multiregion.RegionID
}

func keepLogs(s *shape)  { s.catchUpEntries = 1000 }
func noTimeout(s *shape) { s.placement.MergeTimeout = time.Hour }

func threeOfFive(s *shape) {
	s.members, s.placement.Replicas, s.placement.RebuildDelay = 5, 3, time.Second
}

// newBareScript starts with three members, which cut their logs as soon as they can. No time has passed in it.
func newBareScript(t *testing.T, seed uint64, changes ...func(*shape)) *script {
	sh := shape{members: 3, checkpointEntries: 100, flushBytes: 1 << 30, quietFlush: 3 * time.Second}
	sh.placement = plan.Policy{SplitBytes: 1 << 30, MergeTimeout: 3 * time.Second, RebuildDelay: time.Hour}
	for _, change := range changes {
		change(&sh)
	}
	return &script{world: newWorld(t, rand.New(rand.NewPCG(seed, numberFromEnv(t, "HMETCD_SEED", 1))), sh)}
}

// newScript has keys in two regions.
func newScript(t *testing.T, seed uint64, changes ...func(*shape)) *script {
	s := newBareScript(t, seed, changes...)
	s.fill()
	s.split(boundary)
	s.settle()
	s.left, s.right = s.regionOf(0).ID, s.regionOf(boundary).ID
	return s
}

func (s *script) expect(holds bool, complaint string, args ...any) {
	s.t.Helper()
	if !holds {
		s.fatalf(complaint, args...)
	}
}

func (s *script) regions() (regions []multiregion.RegionInfo) {
	s.t.Helper()
	s.await("a list of regions", func() bool {
		regions = s.listedRegions()
		return len(regions) > 0
	})
	return regions
}

func (s *script) regionOf(key int) multiregion.RegionInfo {
	regions := s.regions()
	return regions[slices.IndexFunc(regions, func(r multiregion.RegionInfo) bool { return r.Span.Contains(simKey(key)) })]
}

// leaderOf returns a node that believes that it leads the region, or nil.
func (s *script) leaderOf(region multiregion.RegionID) *simNode {
	for _, n := range s.running() {
		if n.report(region).Leads {
			return n
		}
	}
	return nil
}

// bystander returns a node that holds the regions and leads none of them, and if possible not the journal either.
func (s *script) bystander(regions ...multiregion.RegionID) *simNode {
	nodes := slices.DeleteFunc(s.running(), func(n *simNode) bool {
		return slices.ContainsFunc(regions, func(id multiregion.RegionID) bool { return n.report(id).Serial == 0 || n.report(id).Leads })
	})
	if nodes[0] == s.leader() && len(nodes) > 1 {
		return nodes[1]
	}
	for nodes[0] == s.leader() {
		s.handOverJournal()
		s.pass(2 * simElection)
	}
	return nodes[0]
}

// outcome is how an order ended, if it has.
type outcome struct {
	over bool
	err  error
}

// order starts an operation as soon as the driver is not busy.
func (s *script) order(give func(*placement.Driver, func(error))) (o *outcome) {
	s.t.Helper()
	s.awaitNoError(func() error {
		s.regions()
		o = &outcome{}
		give(s.leader().parts.Leader.Driver(), func(err error) { *o = outcome{true, err} })
		if errors.Is(o.err, multiregion.ErrBusy) {
			return o.err
		}
		return nil
	})
	return o
}

func (s *script) result(o *outcome) error {
	s.t.Helper()
	s.await("the end of an operation", func() bool { return o.over })
	return o.err
}

func (s *script) succeed(o *outcome) {
	s.t.Helper()
	s.expect(s.result(o) == nil, "an operation failed: %v", o.err)
}

func (s *script) startSplit(key int) *outcome {
	return s.order(func(d *placement.Driver, done func(error)) { d.Split(simKey(key), done) })
}

// split returns the new region.
func (s *script) split(key int) multiregion.RegionID {
	s.t.Helper()
	s.succeed(s.startSplit(key))
	return s.regionOf(key).ID
}

func (s *script) startMerge(source, target multiregion.RegionID) *outcome {
	return s.order(func(d *placement.Driver, done func(error)) { d.Merge(source, target, done) })
}

func (s *script) merge(source, target multiregion.RegionID) {
	s.t.Helper()
	s.succeed(s.startMerge(source, target))
}

// mergeBehind merges right into left, while a node's replica of left hears nothing of the commit.
func (s *script) mergeBehind() *simNode {
	s.t.Helper()
	n := s.bystander(s.left, s.right)
	merging := s.startMerge(s.right, s.left)
	s.awaitEvent(trace.ReplicaAcceptedMerge)
	s.deafen(n, s.left)
	s.succeed(merging)
	s.expect(n.report(s.right).Serial != 0, "node %v did not fall behind", n.id)
	return n
}

// hideNextCommit lets n acknowledge a sleeping region's next entry before any
// other follower, and never hear that it committed.
func (s *script) hideNextCommit(n *simNode, region multiregion.RegionID) {
	s.awaitSleep()
	acknowledged, leader := false, s.leaderOf(region)
	s.drop = func(group multiregion.RegionID, from, to raftimpl.NodeID) bool {
		acknowledged = acknowledged || (group == region && from == n.id)
		return group == region && to != leader.id && (to == n.id) == acknowledged
	}
}

// cutLogs writes to every region and waits until a replica that missed that needs a snapshot.
func (s *script) cutLogs() {
	s.fill()
	s.pass(flushWait)
}

func (s *script) put(key int) {
	s.t.Helper()
	s.write(mvcc.PutTxn(&pb.PutRequest{Key: simKey(key), Value: s.value(0)}))
}

// takesWrites reports whether a put reaches the key's region within a second.
func (s *script) takesWrites(key int) bool {
	before := s.regionOf(key).Bytes
	s.put(key)
	s.pass(time.Second)
	return s.regionOf(key).Bytes > before
}

// record keeps the messages that are sent on a channel from now on.
func (s *script) record(channel channel.ID) *[]message {
	var tape []message
	s.tap = func(m message) bool {
		if m.channel == channel {
			tape = append(tape, m)
		}
		return false
	}
	return &tape
}

// play sends a tape again, slowly enough for each message to be dealt with.
func (s *script) play(tape []message) {
	s.t.Helper()
	s.expect(len(tape) > 0, "nothing was recorded")
	for _, m := range tape {
		s.resend(m)
		s.pass(5 * time.Millisecond)
	}
}

// toAll addresses each different command to every node, so that it finds the leader.
func (s *script) toAll(tape []message) (all []message) {
	seen := map[string]bool{}
	for _, m := range tape {
		if command := fmt.Sprint(commandOf(m)); !seen[command] {
			seen[command] = true
			for _, n := range s.nodes {
				all = append(all, message{m.from, n.id, m.channel, m.payload})
			}
		}
	}
	return all
}

// countMessages returns how many Raft messages the regions send in a while.
func (s *script) countMessages(d time.Duration) (sent int) {
	s.drop = func(group multiregion.RegionID, _, _ raftimpl.NodeID) bool {
		if group != 0 {
			sent++
		}
		return false
	}
	s.pass(d)
	s.drop = nil
	return sent
}

func (s *script) awaitSleep() {
	s.t.Helper()
	s.awaitNoError(func() error {
		if s.countMessages(quietFor) > 0 {
			return errors.New("the regions do not sleep")
		}
		return nil
	})
}

// readLocally reads all keys from a node's own replicas, under a member's tail.
func (s *script) readLocally(n, member *simNode) error {
	v := member.parts.Journal.View()
	return n.checkRange(mvcc.Snapshot{Reader: n.regions.Reads.LocalReader(v.Ledger, v.Revision), Revision: v.Revision}, everything())
}

func everything() *pb.RangeRequest { return &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}} }

// commandOf reads a message on channel.RegionCommand, leaving out the number of the attempt.
func commandOf(m message) (multiregion.RegionID, []byte) {
	r := wire.NewReader(m.payload)
	r.Uint()
	return multiregion.RegionID(r.Uint()), r.Rest()
}
