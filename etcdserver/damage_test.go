package etcdserver

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/etcdserver/journal"
	"github.com/hmetcd/hmetcd/mvcc"
	"github.com/hmetcd/hmetcd/raftimpl"
)

func members(count int) func(*shape) { return func(s *shape) { s.members = count } }

// readOn holds a read of one key to the model, if it succeeds.
func (s *script) readOn(n *simNode, key int) error {
	v := n.core.journal.View()
	keys := mvcc.Snapshot{Reader: n.regions.Reader(s.t.Context(), v.Ledger, v.Revision), Revision: v.Revision}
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
			return !slices.Contains(s.leader().core.journal.View().Alarms, journal.Alarm{Member: id, Type: pb.AlarmType_CORRUPT})
		})
	})
	s.pass(4 * simScrub)
	s.expect(s.reached["refill"] == 0, "a node gave up its copy")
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
				s.expect(s.reached["refill"] == 1, "%d refills", s.reached["refill"])
			})
		}
	}
}

func TestOneOfTwoMembersIsRefilled(t *testing.T) {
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
		s.expect(s.reached["refill"] == 3, "%d refills", s.reached["refill"])
	}
}

func TestADamagedChangeIndexIsNotWhatOthersAreRefilledFrom(t *testing.T) {
	s := newScript(t, 1, func(s *shape) { s.checkpointEntries = 1 })
	s.pass(flushWait)
	leader := s.leader()
	for _, n := range s.nodes {
		n.damage(rotFails, simKey(int(n.id%2)*boundary))
	}
	leader.rot = &rot{kind: rotFails, generation: leader.core.journal.View().Index.Generation()}
	s.settle()
}

func TestADamagedMemberKeepsItsCopyWhileAnotherIsDown(t *testing.T) {
	s := newScript(t, 1)
	s.nodes[0].crash()
	s.nodes[1].damage(rotFails, simKey(boundary))
	s.pass(4 * simScrub)
	s.fill()
	s.expectReads(0, boundary)
	s.expect(s.reached[logDamaged] > 0 && s.reached["refill"] == 0, "it was not found out, or was refilled")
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
	s.expect(errors.Is(err, ErrDamaged), "the damaged key gave %v", err)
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

func TestAStaleMessageRevivesNoReplicaOnARefilledNode(t *testing.T) {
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
