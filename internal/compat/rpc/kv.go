package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/compat/check"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
)

// KV is the part of a member that reads and writes keys. In a running member it is a *service.KV,
// from etcdserver/service/kv.go.
type KV interface {
	Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error)
	RangeStream(ctx context.Context, r *pb.RangeRequest, send func(*pb.RangeResponse) error) error
	Put(context.Context, *pb.PutRequest) (*pb.PutResponse, error)
	DeleteRange(context.Context, *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error)
	Txn(context.Context, *pb.TxnRequest) (*pb.TxnResponse, error)
	Compact(context.Context, *pb.CompactionRequest) (*pb.CompactionResponse, error)
}

// kvService serves etcd's KV service. Each handler names three things: whether the request writes,
// its check, and the member's method that serves it.
type kvService struct {
	pb.UnimplementedKVServer
	*dispatcher
	kv        KV
	maxTxnOps int
}

func (s *kvService) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	return serveUnary(ctx, s.dispatcher, r, check.Range(r), s.kv.Range)
}

// RangeStream sends a range in chunks. That can take long, so it stops if the caller loses the
// right to read the range meanwhile.
func (s *kvService) RangeStream(r *pb.RangeRequest, stream pb.KV_RangeStreamServer) error {
	mayRead := func(rights auth.Rights) error { return rights.Read(r.Key, r.RangeEnd) }
	return s.monitoredStream(stream.Context(), check.RangeStream(r), mayRead, func(ctx context.Context) error {
		return s.kv.RangeStream(ctx, r, func(chunk *pb.RangeResponse) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return stream.Send(&pb.RangeStreamResponse{RangeResponse: chunk})
		})
	})
}

func (s *kvService) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	return serveWrite(ctx, s.dispatcher, r, check.Put(r), s.kv.Put)
}

func (s *kvService) DeleteRange(ctx context.Context, r *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	return serveWrite(ctx, s.dispatcher, r, check.DeleteRange(r), s.kv.DeleteRange)
}

// Txn serves a transaction that holds only ranges as a read, as etcd does, so --max-request-bytes
// and retry IDs do not apply to it.
func (s *kvService) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	invalid := check.Txn(r, s.maxTxnOps)
	if check.ReadOnly(r) {
		return serveUnary(ctx, s.dispatcher, r, invalid, s.kv.Txn)
	}
	return serveWrite(ctx, s.dispatcher, r, invalid, s.kv.Txn)
}

func (s *kvService) Compact(ctx context.Context, r *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	return serveWrite(ctx, s.dispatcher, r, nil, s.kv.Compact)
}
