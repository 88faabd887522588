package coordination

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

var errCompacted = errors.New("the watch fell behind a compaction")

// event is one event of a watch, with the header of the response that it came in.
type event struct {
	*mvccpb.Event
	header *pb.ResponseHeader
}

// events runs one watch and yields its events. The sequence ends only after yielding an error, or
// when its consumer stops.
func (api API) events(ctx context.Context, create *pb.WatchCreateRequest) iter.Seq2[event, error] {
	return func(yield func(event, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		stream := &watchStream{ctx: ctx, create: create, responses: make(chan *pb.WatchResponse)}
		var err error
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			err = api.Watch.Watch(stream)
		}()
		defer func() {
			cancel()
			<-ended
		}()
		for {
			select {
			case <-ended:
				yield(event{}, cmp.Or(err, errors.New("the watch ended")))
				return
			case resp := <-stream.responses:
				if resp.Canceled {
					yield(event{}, cancellation(resp))
					return
				}
				for _, e := range resp.Events {
					if !yield(event{e, resp.Header}, nil) {
						return
					}
				}
			}
		}
	}
}

func (api API) nextEvent(ctx context.Context, create *pb.WatchCreateRequest) (e event, err error) {
	for e, err = range api.events(ctx, create) {
		break
	}
	return e, err
}

// cancellation returns the error for a response that cancels a watch.
func cancellation(resp *pb.WatchResponse) error {
	if resp.CompactRevision != 0 {
		return errCompacted
	}
	// A refusal arrives as the text of a status. It is turned back into that status, which is what
	// clients recognise.
	for _, refusal := range []error{
		rpctypes.ErrGRPCInvalidAuthToken, rpctypes.ErrGRPCAuthOldRevision, rpctypes.ErrGRPCUserEmpty, rpctypes.ErrGRPCPermissionDenied,
	} {
		if resp.CancelReason == refusal.Error() {
			return refusal
		}
	}
	return errors.New(resp.CancelReason)
}

// watchStream is an in-memory stream for the Watch handler. It acts as a client that creates one
// watch and then only receives.
type watchStream struct {
	grpc.ServerStream
	ctx       context.Context
	create    *pb.WatchCreateRequest
	responses chan *pb.WatchResponse
}

func (s *watchStream) Context() context.Context { return s.ctx }

func (s *watchStream) Recv() (*pb.WatchRequest, error) {
	create := s.create
	s.create = nil
	if create == nil {
		return nil, io.EOF
	}
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}, nil
}

func (s *watchStream) Send(resp *pb.WatchResponse) error {
	select {
	case s.responses <- resp:
		return nil
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}
