package coordination

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// leaveTimeout bounds the removal of a place whose caller has gone. It outlasts an election, and is
// no longer than a shutdown waits for calls.
const leaveTimeout = 5 * time.Second

// place is one contender's key in a queue. If the key is deleted and made again, that is another
// place, which its create revision tells apart.
type place struct {
	key     []byte
	created int64
}

// joined is a caller's place, and the state of the queue when the caller took it.
type joined struct {
	place
	header *pb.ResponseHeader
	// value is the key's value. It may differ from the caller's if the lease had a place already.
	value []byte
	// first says that the place is at the head of the queue.
	first bool
}

// ifHeld returns a Txn that runs ops only if the place still exists. For a place with no create
// revision, it runs them only if the key does not exist.
func (p place) ifHeld(ops ...*pb.RequestOp) *pb.TxnRequest {
	held := &pb.Compare{Key: p.key, Target: pb.Compare_CREATE, TargetUnion: &pb.Compare_CreateRevision{CreateRevision: p.created}}
	return &pb.TxnRequest{Compare: []*pb.Compare{held}, Success: ops}
}

// join gives a lease a place at the end of a queue, or returns the place that it has already.
func (api API) join(ctx context.Context, q queue, lease int64, value []byte) (joined, error) {
	vacant := place{key: fmt.Appendf(nil, "%s%x", q.start, lease)}
	own := get(&pb.RangeRequest{Key: vacant.key})
	first := get(q.first())
	txn := vacant.ifHeld(own, first, put(vacant.key, value, lease))
	txn.Failure = []*pb.RequestOp{own, first}
	resp, err := api.KV.Txn(ctx, txn)
	if err != nil {
		return joined{}, err
	}
	j := joined{place: place{vacant.key, resp.Header.Revision}, header: resp.Header, value: value}
	if !resp.Succeeded {
		kv := resp.Responses[0].GetResponseRange().Kvs[0]
		j.created = kv.CreateRevision
		j.value = kv.Value
	}
	head := resp.Responses[1].GetResponseRange().Kvs
	j.first = len(head) == 0 || head[0].CreateRevision == j.created
	return j, nil
}

// await waits until nobody is ahead of a place, or the place is found to be gone, and held says
// which. If the wait fails, as when the caller gives up, it removes the place so that it blocks
// nobody.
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
	_, _ = api.leave(ctx, p) // If this fails too, the place lasts until its lease ends.
	return nil, false, err
}

// awaitDeletion waits for a key to be deleted after a revision. It also returns nil if a compaction
// may have hidden the deletion, so the caller must look again.
func (api API) awaitDeletion(ctx context.Context, key []byte, after int64) error {
	deletions := &pb.WatchCreateRequest{Key: key, StartRevision: after + 1, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}}
	if _, err := api.nextEvent(ctx, deletions); !errors.Is(err, errCompacted) {
		return err
	}
	return nil
}

// leave deletes a place, if it still exists.
func (api API) leave(ctx context.Context, p place) (*pb.TxnResponse, error) {
	return api.KV.Txn(ctx, p.ifHeld(&pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: p.key}}}))
}
