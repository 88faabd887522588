package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/compat/check"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
)

type kvService struct {
	pb.UnimplementedKVServer
	*gate
}

func (s *kvService) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	return read(ctx, s.gate, r, check.Range(r), s.member.KV.Range)
}

func (s *kvService) RangeStream(r *pb.RangeRequest, stream pb.KV_RangeStreamServer) error {
	mayRead := func(rights auth.Rights) error { return rights.Read(r.Key, r.RangeEnd) }
	return s.monitoredStream(stream.Context(), check.RangeStream(r), mayRead, func(ctx context.Context) error {
		return s.member.KV.RangeStream(ctx, r, func(chunk *pb.RangeResponse) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return stream.Send(&pb.RangeStreamResponse{RangeResponse: chunk})
		})
	})
}

func (s *kvService) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	return write(ctx, s.gate, r, check.Put(r), s.member.KV.Put)
}

func (s *kvService) DeleteRange(ctx context.Context, r *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	return write(ctx, s.gate, r, check.DeleteRange(r), s.member.KV.DeleteRange)
}

func (s *kvService) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	fault := check.Txn(r, s.config.MaxTxnOps)
	if check.ReadOnly(r) {
		return read(ctx, s.gate, r, fault, s.member.KV.Txn)
	}
	return write(ctx, s.gate, r, fault, s.member.KV.Txn)
}

func (s *kvService) Compact(ctx context.Context, r *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	return write(ctx, s.gate, r, nil, s.member.KV.Compact)
}
