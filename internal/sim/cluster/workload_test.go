package cluster

import (
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	simKeys   = 60
	simLeases = 4
	maxStores = 3
)

func simKey(i int) []byte { return fmt.Appendf(nil, "k%02d", i) }

// value differs from every other in its first bytes. The rest are zero, so a long one compresses.
func (w *world) value(size int) []byte {
	w.clients.values++
	value := make([]byte, size+8)
	copy(value, fmt.Sprintf("%-8d", w.clients.values))
	return value
}

func (w *world) anyMember(use func(*simNode)) {
	if members := w.runningMembers(); len(members) > 0 {
		use(pick(w.rand, members...))
	}
}

func (w *world) send(body proto.Message) {
	req := &write{body: body}
	if w.chance(0.2) {
		req.retry = w.newRetryID()
		w.clients.retriable = append(w.clients.retriable, req)
	}
	w.anyMember(func(n *simNode) { n.submit(req) })
}

// retrySome repeats a request, most often a recent one, that may be under way, lost or long decided.
func (w *world) retrySome() {
	if all := w.clients.retriable; len(all) > 0 {
		recent := all[len(all)-min(len(all), pick(w.rand, 1, 5, len(all))):]
		w.anyMember(func(n *simNode) { n.submit(pick(w.rand, recent...)) })
	}
}

func (w *world) anyPut(key int) *pb.PutRequest {
	put := &pb.PutRequest{Key: simKey(key), Value: w.value(w.rand.IntN(pick(w.rand, 80, 80, 80, 300))), PrevKv: w.chance(0.5)}
	if w.chance(0.1) {
		put.Lease = w.anyLease()
	}
	return put
}

func (w *world) anyLease() int64 { return 1 + w.rand.Int64N(simLeases) }

func (w *world) anyRange() *pb.RangeRequest {
	first := w.rand.IntN(simKeys)
	req := &pb.RangeRequest{Key: simKey(first), Limit: pick[int64](w.rand, 0, 0, 1, 7), CountOnly: w.chance(0.3)}
	req.RangeEnd = pick(w.rand, nil, []byte{0}, simKey(first+1+w.rand.IntN(simKeys-first)))
	return req
}

func (w *world) putSome() { w.send(mvcc.PutTxn(w.anyPut(w.rand.IntN(simKeys)))) }

func (w *world) deleteSome() {
	span := w.anyRange()
	w.send(mvcc.DeleteTxn(&pb.DeleteRangeRequest{Key: span.Key, RangeEnd: span.RangeEnd, PrevKv: w.chance(0.5)}))
}

// anyOperations spreads over the key space, and writes no key twice.
func (w *world) anyOperations() (ops []*pb.RequestOp) {
	for key := w.rand.IntN(20); key < simKeys; key += 3 + w.rand.IntN(25) {
		switch w.rand.IntN(4) {
		case 0:
			ops = append(ops, w.anyRangeOperation())
		case 1:
			ops = append(ops, mvcc.DeleteTxn(&pb.DeleteRangeRequest{Key: simKey(key), RangeEnd: simKey(key + 3), PrevKv: w.chance(0.5)}).Success...)
		default:
			ops = append(ops, mvcc.PutTxn(w.anyPut(key)).Success...)
		}
	}
	return ops
}

func (w *world) anyCompare() []*pb.Compare {
	return []*pb.Compare{{
		Key: simKey(w.rand.IntN(simKeys)), Target: pb.Compare_VERSION, Result: pb.Compare_GREATER,
		TargetUnion: &pb.Compare_Version{Version: w.rand.Int64N(3)},
	}}
}

func (w *world) anyRangeOperation() *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: w.anyRange()}}
}

func (w *world) readSomeInTxn() {
	txn := &pb.TxnRequest{
		Compare: w.anyCompare(),
		Success: []*pb.RequestOp{w.anyRangeOperation(), w.anyRangeOperation()},
		Failure: []*pb.RequestOp{w.anyRangeOperation()},
	}
	w.anyMember(func(n *simNode) { n.readInTxn(txn) })
}

func (w *world) txnSome() {
	txn := &pb.TxnRequest{Compare: w.anyCompare(), Success: w.anyOperations(), Failure: w.anyOperations()}
	for op := range mvcc.Operations(txn) {
		if op.GetRequestRange() == nil {
			w.send(txn)
			return
		}
	}
	w.anyMember(func(n *simNode) { n.readInTxn(txn) })
}

func (w *world) leaseSome() {
	id := w.anyLease()
	grant, renew := &pb.LeaseGrantRequest{ID: id, TTL: 1 + w.rand.Int64N(3)}, &pb.LeaseKeepAliveRequest{ID: id}
	w.send(pick[proto.Message](w.rand, grant, grant, renew, renew, renew, &pb.LeaseRevokeRequest{ID: id}))
}

// pastRevision favours the two ends of what can be read.
func (w *world) pastRevision() mvcc.Revision {
	oldest := max(w.model.compacted, mvcc.FirstRevision)
	return pick(w.rand, oldest, max(oldest, w.model.revision-5), oldest+mvcc.Revision(w.rand.Int64N(int64(w.model.revision-oldest)+1)))
}

func (w *world) compactSome() { w.send(&pb.CompactionRequest{Revision: int64(w.pastRevision())}) }

func (w *world) readSome() {
	req := w.anyRange()
	if req.Serializable = w.chance(0.3); w.chance(0.4) {
		req.Revision = int64(w.pastRevision())
	}
	w.anyMember(func(n *simNode) { n.read(req) })
}

func (w *world) watchSome() {
	req, from := w.anyRange(), w.pastRevision()
	w.anyMember(func(n *simNode) {
		view := n.parts.Journal.View()
		if from > view.Revision {
			return
		}
		_, err := n.replay(mvcc.SpanOf(req.Key, req.RangeEnd), from)
		if err != nil && !errors.Is(err, multiregion.ErrUnavailable) {
			w.fatalf("replaying from %d on node %v: %v", from, n.id, err)
		}
	})
}

// command gives the placement driver an operator's command, whatever the state of the cluster. It may well be refused.
func (w *world) command(order func(*placement.Driver, []multiregion.RegionInfo)) {
	if regions := w.listedRegions(); len(regions) > 0 {
		order(w.leader().parts.Leader.Driver(), regions)
	}
}

func ignore(error) {}

func (w *world) splitSome() {
	w.command(func(d *placement.Driver, _ []multiregion.RegionInfo) { d.Split(simKey(w.rand.IntN(simKeys)), ignore) })
}

func (w *world) mergeSome() {
	w.command(func(d *placement.Driver, regions []multiregion.RegionInfo) {
		i := w.rand.IntN(len(regions))
		d.Merge(regions[i].ID, regions[(i+pick(w.rand, 1, len(regions)-1))%len(regions)].ID, ignore)
	})
}

func (w *world) moveSome() {
	w.command(func(d *placement.Driver, regions []multiregion.RegionInfo) {
		region := pick(w.rand, regions...)
		d.Move(region.ID, pick(w.rand, region.Members.Voters...).Node, pick(w.rand, w.nodes...).id, ignore)
	})
}

func (w *world) addSomeStore() {
	if nodes := w.listedNodes(); len(nodes) > 0 && len(nodes) < w.members+maxStores {
		name := fmt.Sprint("store-", w.rand.Uint32())
		w.leader().parts.Leader.Driver().AddStore(name, []string{name}, func(raftimpl.NodeID, error) {})
	}
}

func (w *world) drainSomeStore() {
	if stores := slices.DeleteFunc(w.listedNodes(), func(n multiregion.NodeInfo) bool { return !n.Store }); len(stores) > 0 {
		w.leader().parts.Leader.Driver().RemoveStore(pick(w.rand, stores...).ID, ignore)
	}
}
