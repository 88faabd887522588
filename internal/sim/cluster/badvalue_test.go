package cluster

import (
	"errors"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// damageValue makes the value that a key has at a revision fail to load until it is mended, if the node has that version.
func (n *simNode) damageValue(key int, at mvcc.Revision) {
	_, s := n.regions.Data.Published().At(simKey(key))
	if s == nil {
		return
	}
	if kv, found, _ := n.platform.Store.Get(s.Generation, simKey(key), at, mvcc.WithoutValues); found {
		n.badValues.Damage(engine.Space(s.Generation), kv.Key, engine.Version(kv.Modified))
		n.w.note(n, "rot in a value")
	}
}

// rotSomeValue damages values on one node at a time, and only while every region has three voters.
func (w *world) rotSomeValue() {
	n := pick(w.rand, w.nodes...)
	other := func(other *simNode) bool { return other != n && !other.removed && other.awaitsMending() }
	if n.run != nil && w.hasThreeVotersEverywhere() && !slices.ContainsFunc(w.nodes, other) {
		n.damageValue(w.rand.IntN(simKeys), pick(w.rand, w.model.revision, w.pastRevision()))
	}
}

// awaitsMending reports whether the node has a damaged value that a read could ask for. The
// scrubber has to find those that a compaction would keep, and this reads the others for it.
func (n *simNode) awaitsMending() bool {
	return slices.ContainsFunc(n.badValues.Damaged(), func(e engine.Entry) bool {
		if n.run == nil {
			return true
		}
		_, s := n.regions.Data.Published().At(e.Key)
		if s == nil || engine.Space(s.Generation) != e.Space {
			return false
		}
		rev := mvcc.Revision(e.Version)
		versionAt := func(at mvcc.Revision, detail mvcc.Detail) mvcc.Revision {
			kv, _, _ := n.platform.Store.Get(s.Generation, e.Key, max(rev, at), detail)
			return kv.Modified
		}
		needed := versionAt(s.SafePoint, mvcc.WithoutValues) == rev
		if needed && versionAt(s.Compacted, mvcc.WithoutValues) != rev {
			versionAt(s.SafePoint, mvcc.WithValues)
		}
		return needed
	})
}

// expectMended settles the cluster, which must have mended that many values and needed no other repair.
func (s *script) expectMended(values int) {
	s.t.Helper()
	s.settle()
	s.expect(s.traced[trace.ValueMended] == values, "%d values were mended, want %d", s.traced[trace.ValueMended], values)
	s.expect(s.traced[trace.ReplicaDamaged] == 0 && s.reached["reseed"] == 0, "a replica was taken for damaged")
}

// putCompressible writes a key, and waits until no member has it in its tail.
func (s *script) putCompressible(key int) {
	before := s.reached["value compressed"]
	s.write(mvcc.PutTxn(&pb.PutRequest{Key: simKey(key), Value: s.value(1000)}))
	s.expect(s.reached["value compressed"] > before, "the value was not compressed")
	s.awaitNoError(s.unrest)
}

// expectScans has each member read all keys.
func (s *script) expectScans() {
	s.t.Helper()
	for _, n := range s.runningMembers() {
		v := n.parts.Journal.View()
		err := n.checkRange(mvcc.Snapshot{Reader: n.regions.Reads.Reader(s.t.Context(), v.Ledger, v.Revision), Revision: v.Revision}, everything())
		s.expect(err == nil, "scanning on node %v: %v", n.id, err)
	}
}

func TestReadsFailOverADamagedValueAndItIsMendedWithNoReseed(t *testing.T) {
	s := newScript(t, 1)
	s.putCompressible(boundary + 1)
	n := s.leader()
	keys := []int{0, boundary + 1, simKeys - 1}
	for _, key := range keys {
		n.damageValue(key, s.model.revision)
	}
	s.expect(s.readLocally(n, n) != nil, "the node's own replicas have served the damaged values")
	s.expectReads(keys...)
	s.expectScans()
	s.pass(simElection)
	s.expect(s.readLocally(n, n) == nil, "the values that reads have met were not mended at once")
	s.expectMended(len(keys))
}

func TestADamagedValueThatNobodyReadsIsFoundAndMended(t *testing.T) {
	s := newScript(t, 1)
	s.bystander(s.right).damageValue(boundary, s.model.revision)
	s.awaitEvent(trace.ValueMended)
	s.expectMended(1)
}

func TestTwoReplicasWithDifferentDamagedValuesMendEachOther(t *testing.T) {
	s := newScript(t, 1, members(2))
	for i := range 4 {
		s.nodes[i%2].damageValue(boundary+i, s.model.revision)
	}
	s.expectScans()
	s.expectMended(4)
}

func TestCorruptIsRaisedWhenNoReplicaHasAValue(t *testing.T) {
	for _, count := range []int{1, 3} {
		s := newScript(t, 1, members(count))
		s.mayBeCorrupt = true
		for _, n := range s.nodes {
			n.damageValue(boundary, s.model.revision)
		}
		err := s.readOn(s.nodes[0], boundary)
		s.expect(errors.Is(err, mvcc.ErrDamaged), "the damaged key gave %v", err)
		s.awaitCorrupt(1)
		s.expectReads(0, boundary+1)
	}
}

func TestADamagedPreviousValueIsTakenFromAnotherReplica(t *testing.T) {
	s := newScript(t, 1)
	// Each put asks for its previous value, which the leader reads for its answer.
	s.leader().damageValue(boundary, s.model.revision)
	s.fill()
	s.expectMended(1)
}

func TestASnapshotWaitsUntilADamagedValueIsMended(t *testing.T) {
	s := newScript(t, 1)
	source, behind := s.leaderOf(s.right), s.bystander(s.right)
	third := s.nodes[slices.IndexFunc(s.nodes, func(n *simNode) bool { return n != source && n != behind })]
	behind.crash()
	s.cutLogs()
	s.expect(s.leaderOf(s.right) == source, "the lead has moved")
	// The only intact copy is on the node that is down.
	third.crash()
	source.damageValue(boundary, s.model.revision)
	behind.start()
	s.pass(2 * simScrub)
	_, _, err := behind.regions.Data.Get(local.Read{Span: mvcc.SpanOf(simKey(boundary), nil), At: s.model.revision, Need: s.model.revision}, mvcc.WithoutValues)
	s.expect(err != nil && s.tracedOn(behind, trace.SnapshotInstalled, s.right) == 0, "a snapshot went without the value")
	s.expect(s.tracedOn(behind, trace.SnapshotInstalled, s.left) > 0, "the other region's snapshot was held up too")
	third.start()
	s.expectMended(1)
	s.expect(s.tracedOn(behind, trace.SnapshotInstalled, s.right) > 0, "no snapshot followed")
}
