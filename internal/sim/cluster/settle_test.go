package cluster

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// quietFor is long enough for the driver to look at every region again.
const quietFor = 2500 * time.Millisecond

// settle heals the cluster, writes to all of it, waits for it to come to rest, and checks all that it holds.
func (w *world) settle() {
	w.t.Helper()
	w.heal()
	w.awaitNoError(w.unrest)
	w.fill()
	w.awaitNoError(func() error {
		err, moves := w.unrest(), w.traced[trace.ReplicasChanged]+w.traced[trace.ReplicaSplit]+w.traced[trace.MergeOpened]
		if err != nil {
			return err
		}
		if w.pass(quietFor); moves != w.traced[trace.ReplicasChanged]+w.traced[trace.ReplicaSplit]+w.traced[trace.MergeOpened] {
			return errors.New("the driver goes on changing regions")
		}
		return w.unrest()
	})
	view := w.leader().parts.Journal.View()
	for _, n := range w.running() {
		for _, rp := range n.regions.Replicas.Reports() {
			n.checkReplica(rp, view)
		}
		if !n.isStore {
			n.checkEvents(max(view.Compacted, mvcc.FirstRevision))
		}
	}
}

// unrest returns the first thing that is not yet as it should stay.
func (w *world) unrest() error {
	regions, nodes := w.listedRegions(), w.listedNodes()
	if len(regions) == 0 {
		return errors.New("no driver lists the regions")
	}
	if len(w.model.noSpace) > 0 {
		return fmt.Errorf("NOSPACE is raised for %v", w.model.noSpace)
	}
	if len(w.model.leases) > 0 {
		return fmt.Errorf("leases have not expired: %v", w.model.leases)
	}
	for _, n := range w.nodes {
		// A store that missed its last poll has to be stopped by hand.
		if w.model.member(n.id) < 0 && !slices.ContainsFunc(nodes, func(info multiregion.NodeInfo) bool { return info.ID == n.id }) {
			n.removed = true
			n.crash()
		}
	}
	if i := slices.IndexFunc(w.nodes, func(n *simNode) bool { return !n.removed && (n.rot != nil || n.awaitsMending()) }); i >= 0 {
		return fmt.Errorf("node %v is damaged", w.nodes[i].id)
	}
	if i := slices.IndexFunc(nodes, func(n multiregion.NodeInfo) bool { return n.Draining || !n.Started }); i >= 0 {
		return fmt.Errorf("a store is on its way in or out: %+v", nodes[i])
	}
	if i := slices.IndexFunc(w.model.members, func(m journal.Member) bool { return m.Stage != multiregion.Settled || !w.node(m.ID).serves }); i >= 0 {
		return fmt.Errorf("a member is on its way in or out: %+v", w.model.members[i])
	}
	for _, n := range w.runningMembers() {
		switch v := n.parts.Journal.View(); {
		case v.Revision != w.model.revision || v.Compacted != w.model.compacted || !v.Ledger.HasCompacted(v.Compacted):
			return fmt.Errorf("member %v is behind", n.id)
		case v.Ledger.OpenMerges() > 0:
			return errors.New("a merge is open")
		case v.Ledger.Tail.Memory() > 0:
			return fmt.Errorf("member %v has a tail", n.id)
		case v.Size() != w.model.size(mvcc.Span{}):
			w.fatalf("member %v counts %d bytes, and the model %d", n.id, v.Size(), w.model.size(mvcc.Span{}))
		}
	}
	var end []byte
	for i, r := range regions {
		if !bytes.Equal(r.Span.Start, end) || (len(r.Span.End) == 0) != (i == len(regions)-1) {
			w.fatalf("the regions do not tile the key space at region %d", r.ID)
		}
		end = r.Span.End
		if err := cmp.Or(w.misplaced(r, len(nodes)), w.missized(regions, i)); err != nil {
			return fmt.Errorf("region %d %w", r.ID, err)
		}
	}
	for _, n := range w.running() {
		if err := n.leftovers(regions); err != nil {
			return fmt.Errorf("node %v %w", n.id, err)
		}
	}
	return nil
}

func (w *world) misplaced(r multiregion.RegionInfo, nodes int) error {
	learners := w.model.learners()
	want := min(cmp.Or(w.placement.Replicas, len(w.model.members)-learners), nodes-learners)
	if w.placement.Replicas > 0 {
		learners = 0
	}
	if r.State != multiregion.StateNormal || r.Leader == 0 || len(r.Members.Voters) != want || len(r.Members.Learners) != learners {
		return fmt.Errorf("is not at rest on %d nodes", want)
	}
	size, keys := w.model.size(r.Span), int64(len(w.model.scan(r.Span, w.model.revision)))
	for _, id := range r.Replicas() {
		n := w.node(id.Node)
		if n.run == nil {
			return fmt.Errorf("has a replica on node %v, which is gone", n.id)
		}
		switch rp := n.report(r.ID); {
		case rp.Serial != id.Serial || rp.Region == nil || rp.Region.Epoch != r.Epoch || rp.Frozen || !rp.Durable:
			return fmt.Errorf("is not up to date on node %v", n.id)
		case rp.Bytes != size || rp.Keys != keys:
			return fmt.Errorf("has %d bytes and %d keys on node %v, and %d and %d in the model", rp.Bytes, rp.Keys, n.id, size, keys)
		}
	}
	return nil
}

func (w *world) missized(regions []multiregion.RegionInfo, i int) error {
	r := regions[i]
	if r.Bytes > w.placement.SplitBytes && r.Keys > 1 {
		return errors.New("should split")
	}
	for _, j := range []int{i - 1, i + 1} {
		if j >= 0 && j < len(regions) && r.Bytes < w.placement.MergeBytes && r.Bytes+regions[j].Bytes <= w.placement.SplitBytes {
			return errors.New("should merge")
		}
	}
	return nil
}

// leftovers looks for replicas, logs and data that no region needs on this node.
func (n *simNode) leftovers(regions []multiregion.RegionInfo) error {
	held := slices.DeleteFunc(slices.Clone(regions), func(r multiregion.RegionInfo) bool {
		return !slices.ContainsFunc(r.Replicas(), func(id raftimpl.ReplicaID) bool { return id.Node == n.id })
	})
	for _, rp := range n.regions.Replicas.Reports() {
		if !slices.ContainsFunc(held, func(r multiregion.RegionInfo) bool { return r.ID == rp.ID }) {
			return fmt.Errorf("has an obsolete replica of region %d", rp.ID)
		}
	}
	for _, log := range n.platform.Host.Logs() {
		// With no state a replica cannot be told from a new region's, so it keeps its vote though its region is merged away.
		id := multiregion.RegionID(log.Group)
		excused := n.stateless[id] && !slices.ContainsFunc(regions, func(r multiregion.RegionInfo) bool { return r.ID == id })
		if log.Group != journal.GroupID && n.report(id).Serial != log.Serial && !excused {
			return fmt.Errorf("has an obsolete log, %+v", log)
		}
	}
	generations, err := n.platform.Store.Generations()
	homes := map[string]mvcc.Generation{}
	for _, g := range generations {
		if !n.isStore && g == n.parts.Journal.View().Index.Generation() {
			continue
		}
		var stray error
		err = cmp.Or(err, n.engine.History(engine.Range{Space: engine.Space(g)}, engine.Latest, func(e engine.Entry) bool {
			owned := slices.ContainsFunc(held, func(r multiregion.RegionInfo) bool { return r.Span.Contains(e.Key) })
			if !owned || cmp.Or(homes[string(e.Key)], g) != g {
				stray = fmt.Errorf("has an obsolete copy of %q, in generation %d or before", e.Key, g)
			}
			homes[string(e.Key)] = g
			return stray == nil
		}))
		err = cmp.Or(err, stray)
	}
	return err
}

// checkReplica reads a replica, with no tail over it, at the ends of its history and in between.
func (n *simNode) checkReplica(rp multiregion.Report, v *journal.View) {
	w, span := n.w, rp.Region.Span
	keys := mvcc.Snapshot{Reader: n.regions.Reads.LocalReader(v.Ledger, v.Revision), Revision: v.Revision}
	for _, at := range []mvcc.Revision{max(v.SafePoint, mvcc.FirstRevision), w.pastRevision(), w.pastRevision(), v.Revision} {
		for _, countOnly := range []bool{false, true} {
			req := &pb.RangeRequest{Key: span.Start, RangeEnd: span.End, Revision: int64(at), CountOnly: countOnly}
			if len(span.End) == 0 {
				req.RangeEnd = []byte{0}
			}
			err := n.checkRange(keys, req)
			if err != nil && !w.wasGivenUp(err, at) {
				w.fatalf("reading region %d on node %v at revision %d: %v", rp.ID, n.id, at, err)
			}
		}
	}
}

// checkEvents replays every key up to the member's revision.
func (n *simNode) checkEvents(from mvcc.Revision) {
	for from <= n.parts.Journal.View().Revision {
		through, err := n.replay(mvcc.Span{}, from)
		if err != nil {
			n.w.fatalf("replaying from %d on node %v: %v", from, n.id, err)
		}
		from = through + 1
	}
}

// write sees a request through on the journal's leader.
func (w *world) write(txn *pb.TxnRequest) {
	w.t.Helper()
	w.await("a leader", func() bool { return w.leader() != nil })
	req := w.leader().submit(&write{body: txn})
	w.await("the answer to a write", func() bool { return req.answered || req.refusal != nil })
	if req.refusal != nil {
		w.fatalf("a write failed: %v", req.refusal)
	}
}

// fill puts every key, in one revision.
func (w *world) fill() {
	w.t.Helper()
	txn := &pb.TxnRequest{}
	for i := range simKeys {
		txn.Success = append(txn.Success, mvcc.PutTxn(&pb.PutRequest{Key: simKey(i), Value: w.value(0), PrevKv: true}).Success...)
	}
	w.write(txn)
}
