package coordination

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// leaveTimeout outlasts an election, and not the time that a shutdown gives to calls.
const leaveTimeout = 5 * time.Second

// place is one key in a queue. A later key of the same name is another place.
type place struct {
	key     []byte
	created int64
}

// joined is a caller's place, and how things stood when it took it.
type joined struct {
	place
	header *pb.ResponseHeader
	// value is not the caller's if its lease had the place already.
	value []byte
	first bool
}

// ifHeld is a Txn that runs ops only while the place is there.
func (p place) ifHeld(ops ...*pb.RequestOp) *pb.TxnRequest {
	held := &pb.Compare{Key: p.key, Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: p.created}}
	return &pb.TxnRequest{Compare: []*pb.Compare{held}, Success: ops}
}

// join gives a lease the last place in a queue, unless it has one.
func (api API) join(ctx context.Context, q queue, lease int64, value []byte) (joined, error) {
	vacant := place{key: fmt.Appendf(nil, "%s%x", q.start, lease)}
	own, first := get(&pb.RangeRequest{Key: vacant.key}), get(q.first())
	txn := vacant.ifHeld(own, first, put(vacant.key, value, lease))
	txn.Failure = []*pb.RequestOp{own, first}
	resp, err := api.KV.Txn(ctx, txn)
	if err != nil {
		return joined{}, err
	}
	j := joined{place: place{vacant.key, resp.Header.Revision}, header: resp.Header, value: value}
	if !resp.Succeeded {
		kv := resp.Responses[0].GetResponseRange().Kvs[0]
		j.created, j.value = kv.CreateRevision, kv.Value
	}
	head := resp.Responses[1].GetResponseRange().Kvs
	j.first = len(head) == 0 || head[0].CreateRevision == j.created
	return j, nil
}

// await returns once nobody is ahead of a place, and says whether the place is
// still there. A caller that cannot wait that long leaves the queue.
func (api API) await(ctx context.Context, q queue, p place) (header *pb.ResponseHeader, held bool, err error) {
	for err == nil {
		var resp *pb.TxnResponse
		if resp, err = api.KV.Txn(ctx, p.ifHeld(get(q.lastBefore(p.created)))); err != nil {
			break
		}
		if !resp.Succeeded {
			return resp.Header, false, nil
		}
		ahead := resp.Responses[0].GetResponseRange().Kvs
		if len(ahead) == 0 {
			return resp.Header, true, nil
		}
		err = api.awaitDeletion(ctx, ahead[0].Key, resp.Header.Revision)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_, _ = api.leave(ctx, p) // If this fails too, the place goes with its lease.
	return nil, false, err
}

// awaitDeletion also returns if a compaction may have hidden one.
func (api API) awaitDeletion(ctx context.Context, key []byte, after int64) error {
	deletions := &pb.WatchCreateRequest{Key: key, StartRevision: after + 1, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}}
	if _, err := api.nextEvent(ctx, deletions); !errors.Is(err, errCompacted) {
		return err
	}
	return nil
}

func (api API) leave(ctx context.Context, p place) (*pb.TxnResponse, error) {
	return api.KV.Txn(ctx, p.ifHeld(&pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: p.key}}}))
}
