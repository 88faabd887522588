package service

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// KV is etcd's KV service.
type KV struct {
	writer   *request.Writer
	views    *request.Views
	reader   *request.Reader
	waiter   *request.Waiter
	inFlight *request.InFlight
	headers  Headers
	// These time the calls that read and those that write.
	reads, writes prometheus.Observer
}

// NewKV returns the KV service.
func NewKV(p request.Path, h Headers, reads, writes prometheus.Observer) *KV {
	return &KV{writer: p.Writer, views: p.Views, reader: p.Reader, waiter: p.Waiter, inFlight: p.InFlight, headers: h, reads: reads, writes: writes}
}

func observeSince(o prometheus.Observer, start time.Time) { o.Observe(time.Since(start).Seconds()) }

// Range reads keys, at the revision of one view or at an earlier one.
func (kv *KV) Range(ctx context.Context, req *pb.RangeRequest) (resp *pb.RangeResponse, err error) {
	defer observeSince(kv.reads, time.Now())
	defer kv.inFlight.Begin().End()
	view, err := kv.views.For(ctx, req.Serializable)
	if err != nil {
		return nil, err
	}
	err = kv.reader.Read(ctx, view, mayRange(req), func(keys mvcc.Snapshot) error {
		resp, err = keys.Range(req)
		return err
	})
	if err != nil {
		return nil, err
	}
	kv.headers.complete(resp.Header)
	return resp, nil
}

// RangeStream sends a range in chunks, of which the last has the header, count and more.
func (kv *KV) RangeStream(ctx context.Context, req *pb.RangeRequest, send func(*pb.RangeResponse) error) error {
	defer admission.From(ctx).Release()
	view, err := kv.views.For(ctx, req.Serializable)
	// The first chunk fixes the revision, so the caller is checked for that one only.
	for stream, need := mvcc.NewRangeStream(req), mayRange(req); err == nil; view, need = kv.views.Latest(), nil {
		chunk := stream.NextHeld()
		if chunk == nil {
			err = kv.reader.Read(ctx, view, need, func(keys mvcc.Snapshot) error {
				chunk, err = stream.Next(keys)
				return err
			})
		}
		if err != nil {
			break
		}
		if chunk.Header != nil {
			kv.headers.complete(chunk.Header)
			return send(chunk)
		}
		err = send(chunk)
	}
	return err
}

func mayRange(req *pb.RangeRequest) request.Need {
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

// plainPut is a Put without prev_kv. Its response is only the new revision, so it reads nothing.
func (kv *KV) plainPut(ctx context.Context, req *pb.PutRequest) (*pb.PutResponse, error) {
	defer observeSince(kv.writes, time.Now())
	outcome, _, err := kv.writer.Write(ctx, mvcc.PutTxn(req))
	if err != nil {
		return nil, err
	}
	return &pb.PutResponse{Header: kv.headers.At(outcome.Revision + 1)}, nil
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

// Txn runs a transaction. One that has only ranges is a read, and does not go through the log.
func (kv *KV) Txn(ctx context.Context, req *pb.TxnRequest) (resp *pb.TxnResponse, err error) {
	serializable := true
	for op := range mvcc.Operations(req) {
		if op.GetRequestRange() == nil {
			return kv.write(ctx, req)
		}
		serializable = serializable && op.GetRequestRange().Serializable
	}
	defer observeSince(kv.reads, time.Now())
	defer kv.inFlight.Begin().End()
	view, err := kv.views.For(ctx, serializable)
	if err != nil {
		return nil, err
	}
	err = kv.reader.Read(ctx, view, func(r auth.Rights) error { return r.Request(req) }, func(keys mvcc.Snapshot) error {
		branches, _, err := keys.Evaluate(req, nil, nil)
		if err == nil {
			resp, err = keys.Respond(req, branches)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	kv.headers.complete(resp.Header)
	return resp, nil
}

// write has the leader decide a Txn. The log carries only the outcome: the revision
// that the Txn ran against and the branches that it took. So the response is built
// here, by reading the keys as they were at that revision.
func (kv *KV) write(ctx context.Context, req *pb.TxnRequest) (resp *pb.TxnResponse, err error) {
	defer observeSince(kv.writes, time.Now())
	defer kv.inFlight.Begin().End()
	outcome, view, err := kv.writer.Write(ctx, req)
	if err != nil {
		return nil, err
	}
	admission.From(ctx).Commit()
	err = kv.reader.Read(ctx, view, nil, func(keys mvcc.Snapshot) error {
		keys.Revision = outcome.Revision
		if outcome.Changed {
			resp, err = keys.Respond(req, outcome.Branches)
		} else {
			resp, err = keys.RespondUnchanged(req, outcome.Branches)
		}
		return err
	})
	// "Too many requests" would say that the write did not happen.
	if errors.Is(err, admission.ErrBusy) {
		err = request.ErrTimeout
	}
	if err != nil {
		return nil, err
	}
	kv.headers.complete(resp.Header)
	return resp, nil
}

// Compact moves the compaction point. A physical one also waits until every region has carried it out.
func (kv *KV) Compact(ctx context.Context, req *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	outcome, _, err := kv.writer.Write(ctx, req)
	if err == nil && req.Physical {
		err = kv.awaitCompaction(ctx, mvcc.Revision(req.Revision))
	}
	if err != nil {
		return nil, err
	}
	return &pb.CompactionResponse{Header: kv.headers.At(outcome.Revision)}, nil
}

// awaitCompaction outlasts the usual timeout. As in etcd, only the client's deadline ends the wait.
func (kv *KV) awaitCompaction(ctx context.Context, rev mvcc.Revision) error {
	for {
		err := kv.waiter.Until(ctx, func() bool { return kv.views.Latest().Ledger.HasCompacted(rev) })
		if !errors.Is(err, request.ErrTimeout) || ctx.Err() != nil {
			return err
		}
	}
}
