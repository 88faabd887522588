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

// Watches is the part of a member that serves watch streams. Serve reads the stream's requests and
// sends its events until the context or the stream ends. In a running member it is a *watch.Hub.
type Watches interface {
	Serve(context.Context, watch.Conn, watch.Options) error
}

// watchService serves etcd's Watch service. It hands the whole stream to the member, which checks
// the caller's permission for each watch that is created.
type watchService struct {
	pb.UnimplementedWatchServer
	*dispatcher
	watches Watches
	// options is what all streams have in common.
	options watch.Options
	// local says that the caller is another handler. The context then has the metadata of that
	// handler's client, which says nothing about this stream.
	local bool
}

func (s *watchService) Watch(stream pb.Watch_WatchServer) error {
	options := s.options
	// Only clientv3 sends its API version, which is how it is recognised.
	if !s.local && firstValue(stream.Context(), rpctypes.MetadataClientAPIVersionKey) != "" {
		options.EndOnDenial = denialForClientv3
	}
	return s.endlessStream(stream.Context(), func(ctx context.Context) error {
		return s.watches.Serve(ctx, stream, options)
	})
}

// denialForClientv3 returns the error that ends a stream on which a watcher has lost its
// permission. othersRemain says whether the stream has other watchers.
//
// Cancelling only that watcher would not do: clientv3 drops the reason and closes the watch's
// channel as if all were well. It does pass a stream's error on, to all of the stream's watches, so
// the denial itself suits a watcher that is alone. After the code Unavailable it logs in and
// creates each watch again instead, and reports a refusal to just those that are refused.
func denialForClientv3(denial error, othersRemain bool) error {
	if errors.Is(denial, rpctypes.ErrGRPCPermissionDenied) && !othersRemain {
		return denial
	}
	return status.Error(codes.Unavailable, status.Convert(denial).Message())
}
