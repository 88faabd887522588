package rpc

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/etcdserver/watch"
)

// Watches is the part of a member that serves watch streams.
type Watches interface {
	Serve(context.Context, watch.Conn, watch.Options) error
}

type watchService struct {
	pb.UnimplementedWatchServer
	*dispatcher
	watches Watches
	options watch.Options
	// local says that the client is another handler, whose context has the metadata of its own client.
	local bool
}

func (s *watchService) Watch(stream pb.Watch_WatchServer) error {
	options := s.options
	// Only clientv3 sends this key.
	if !s.local && firstValue(stream.Context(), rpctypes.MetadataClientAPIVersionKey) != "" {
		options.EndOnDenial = denialForClientv3
	}
	return s.endlessStream(stream.Context(), func(ctx context.Context) error {
		return s.watches.Serve(ctx, stream, options)
	})
}

// denialForClientv3 returns the error that ends a stream on which a watcher has
// lost its permission. clientv3 drops the reason when a running watch is
// cancelled, and closes its channel as if all were well. But it passes a stream's
// error on to all of its watches, unless the code is Unavailable. Then it logs in
// and creates each again, and reports the refusal of those that are refused.
func denialForClientv3(denial error, othersRemain bool) error {
	if errors.Is(denial, rpctypes.ErrGRPCPermissionDenied) && !othersRemain {
		return denial
	}
	return status.Error(codes.Unavailable, status.Convert(denial).Message())
}
