package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/compat/check"
	"github.com/hmetcd/hmetcd/etcdserver/auth"
	"github.com/hmetcd/hmetcd/etcdserver/watch"
)

type kvService struct {
	pb.UnimplementedKVServer
	*gate
}

func (s *kvService) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	return read(ctx, s.gate, r, check.Range(r), s.member.KV.Range)
}

func (s *kvService) RangeStream(r *pb.RangeRequest, stream pb.KV_RangeStreamServer) error {
	return s.stream(stream.Context(), check.RangeStream(r), func(ctx context.Context) error {
		return s.member.KV.RangeStream(ctx, r, func(chunk *pb.RangeResponse) error {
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

type watchService struct {
	pb.UnimplementedWatchServer
	*gate
}

func (s *watchService) Watch(stream pb.Watch_WatchServer) error {
	options := watch.Options{
		FragmentBytes: MaxMessage(s.config), ProgressInterval: s.config.ProgressInterval, Permit: s.permit,
		WatcherBytes: s.member.Budget.Watchers,
	}
	return s.endlessStream(stream.Context(), func(ctx context.Context) error {
		return s.member.Watches.Serve(ctx, stream, options)
	})
}

func (s *watchService) permit(ctx context.Context, key, rangeEnd []byte) error {
	return toStatus(s.member.Auth.Permit(ctx, func(r auth.Rights) error { return r.Read(key, rangeEnd) }))
}
