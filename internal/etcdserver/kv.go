package etcdserver

import (
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// KV is etcd's KV service, for requests that have passed its checks.
type KV struct {
	access access
	meters *meters
}

// Range reads keys.
func (kv *KV) Range(ctx context.Context, req *pb.RangeRequest) (resp *pb.RangeResponse, err error) {
	defer kv.meters.reads.since(time.Now())
	defer kv.access.underWay.begin().end()
	view, err := kv.access.view(ctx, req.Serializable)
	if err != nil {
		return nil, err
	}
	err = kv.access.readKeys(ctx, view, mayRange(req), func(keys mvcc.Snapshot) error {
		resp, err = keys.Range(req)
		return err
	})
	if err != nil {
		return nil, err
	}
	kv.access.fill(resp.Header)
	return resp, nil
}

// RangeStream sends a range in chunks, of which the last has the header, count and more.
func (kv *KV) RangeStream(ctx context.Context, req *pb.RangeRequest, send func(*pb.RangeResponse) error) error {
	defer admission.From(ctx).Release()
	view, err := kv.access.view(ctx, req.Serializable)
	// The first chunk fixes the revision.
	for stream, need := mvcc.NewRangeStream(req), mayRange(req); err == nil; view, need = kv.access.journal.View(), nil {
		chunk := stream.NextHeld()
		if chunk == nil {
			err = kv.access.readKeys(ctx, view, need, func(keys mvcc.Snapshot) error {
				chunk, err = stream.Next(keys)
				return err
			})
		}
		if err != nil {
			break
		}
		if chunk.Header != nil {
			kv.access.fill(chunk.Header)
			return send(chunk)
		}
		err = send(chunk)
	}
	return err
}

func mayRange(req *pb.RangeRequest) func(auth.Rights) error {
	return func(r auth.Rights) error { return r.Read(req.Key, req.RangeEnd) }
}

// Put writes a key.
func (kv *KV) Put(ctx context.Context, req *pb.PutRequest) (*pb.PutResponse, error) {
	if !req.PrevKv {
		return kv.plainPut(ctx, req)
	}
	txn, err := kv.write(ctx, mvcc.PutTxn(req))
	if err != nil {
		return nil, err
	}
	resp := txn.Responses[0].GetResponsePut()
	resp.Header = txn.Header
	return resp, nil
}

// plainPut reads nothing for its response, which is only the revision that it made.
func (kv *KV) plainPut(ctx context.Context, req *pb.PutRequest) (*pb.PutResponse, error) {
	defer kv.meters.writes.since(time.Now())
	outcome, _, err := kv.access.write(ctx, mvcc.PutTxn(req))
	if err != nil {
		return nil, err
	}
	return &pb.PutResponse{Header: kv.access.header(outcome.Revision + 1)}, nil
}

// DeleteRange deletes keys.
func (kv *KV) DeleteRange(ctx context.Context, req *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	txn, err := kv.write(ctx, mvcc.DeleteTxn(req))
	if err != nil {
		return nil, err
	}
	resp := txn.Responses[0].GetResponseDeleteRange()
	resp.Header = txn.Header
	return resp, nil
}

// Txn runs a transaction. One of ranges alone is a read, and skips the log.
func (kv *KV) Txn(ctx context.Context, req *pb.TxnRequest) (resp *pb.TxnResponse, err error) {
	serializable := true
	for op := range mvcc.Operations(req) {
		if op.GetRequestRange() == nil {
			return kv.write(ctx, req)
		}
		serializable = serializable && op.GetRequestRange().Serializable
	}
	defer kv.meters.reads.since(time.Now())
	defer kv.access.underWay.begin().end()
	view, err := kv.access.view(ctx, serializable)
	if err != nil {
		return nil, err
	}
	err = kv.access.readKeys(ctx, view, func(r auth.Rights) error { return r.Request(req) }, func(keys mvcc.Snapshot) error {
		branches, _, err := keys.Evaluate(req, nil)
		if err == nil {
			resp, err = keys.Respond(req, branches)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	kv.access.fill(resp.Header)
	return resp, nil
}

// write has the leader decide a Txn, and builds the response here.
func (kv *KV) write(ctx context.Context, req *pb.TxnRequest) (resp *pb.TxnResponse, err error) {
	defer kv.meters.writes.since(time.Now())
	defer kv.access.underWay.begin().end()
	outcome, view, err := kv.access.write(ctx, req)
	if err != nil {
		return nil, err
	}
	admission.From(ctx).Commit()
	err = kv.access.readKeys(ctx, view, nil, func(keys mvcc.Snapshot) error {
		if keys.Revision = outcome.Revision; outcome.Changed {
			resp, err = keys.Respond(req, outcome.Branches)
		} else {
			resp, err = keys.RespondUnchanged(req, outcome.Branches)
		}
		return err
	})
	// "Too many requests" would say that the write did not happen.
	if errors.Is(err, admission.ErrBusy) {
		err = ErrTimeout
	}
	if err != nil {
		return nil, err
	}
	kv.access.fill(resp.Header)
	return resp, nil
}

// Compact moves the compaction point. If asked, it waits until every region has followed.
func (kv *KV) Compact(ctx context.Context, req *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	outcome, _, err := kv.access.write(ctx, req)
	// As in etcd, only the client's deadline ends the wait.
	for waiting := err == nil && req.Physical; waiting; waiting = errors.Is(err, ErrTimeout) && ctx.Err() == nil {
		err = kv.access.await(ctx, func() bool { return kv.access.journal.View().Ledger.HasCompacted(mvcc.Revision(req.Revision)) })
	}
	if err != nil {
		return nil, err
	}
	return &pb.CompactionResponse{Header: kv.access.header(outcome.Revision)}, nil
}
