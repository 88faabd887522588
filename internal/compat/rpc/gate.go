package rpc

import (
	"context"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat/check"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/relay"
)

// leaderlessElections is how many election timeouts an open stream that
// requires a leader outlasts one, so that an ordinary election ends none.
const leaderlessElections = 3

// gate is what every call passes on its way to the member. Handlers call it
// themselves, because an interceptor would allocate on each call.
type gate struct {
	member Member
	config *config.Config
	// serving ends when the server starts to shut down.
	serving context.Context

	turnstile               *turnstile
	lines                   relay.Lines
	streams, renewalStreams atomic.Int64
}

// read runs a call that changes nothing. fault is what package check made of
// the request, which counts only after the call's metadata.
func read[Request, Response any](ctx context.Context, g *gate, r Request, fault error, call func(context.Context, Request) (*Response, error)) (*Response, error) {
	if err := g.admit(ctx, fault); err != nil {
		return nil, err
	}
	response, err := call(ctx, r)
	return response, toStatus(err)
}

// write is read for a call that goes through the log.
func write[Request proto.Message, Response any](ctx context.Context, g *gate, r Request, fault error, call func(context.Context, Request) (*Response, error)) (*Response, error) {
	size := proto.Size(r)
	if size > admission.Small {
		if link, ok := linkOf(ctx); ok {
			defer link.Occupy(int64(size))()
		}
	}
	if fault == nil {
		fault = check.Size(size, g.member.ID, g.config.MaxRequestBytes)
	}
	if fault == nil {
		ctx, fault = withRetryID(ctx)
	}
	return read(ctx, g, r, fault, call)
}

// stream runs a streaming call under a context that ends if the call requires
// a leader and the member goes without one for long.
func (g *gate) stream(ctx context.Context, fault error, call func(context.Context) error) error {
	if err := g.admit(ctx, fault); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if requiresLeader(ctx) {
		go g.cancelIfLeaderless(ctx, cancel)
	}
	err := call(ctx)
	if err != nil && ctx.Err() != nil {
		// The call may know only that it was cancelled. The client must know why.
		err = context.Cause(ctx)
	}
	return toStatus(err)
}

// endlessStream is stream for a call that neither a shutdown nor a pause can wait for.
func (g *gate) endlessStream(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(g.serving, func() { cancel(context.Cause(g.serving)) })()
	// A member that has paused would leave the stream silent. The client resumes it on another.
	serving := g.member.Cluster.Serving()
	defer context.AfterFunc(serving, func() { cancel(context.Cause(serving)) })()
	return g.stream(ctx, nil, call)
}

// admit returns what is wrong with a call's metadata, or else fault.
func (g *gate) admit(ctx context.Context, fault error) error {
	if !utf8.ValidString(firstValue(ctx, rpctypes.MetadataClientAPIVersionKey)) {
		return rpctypes.ErrGRPCInvalidClientAPIVersion
	}
	if requiresLeader(ctx) {
		if leader, _ := g.member.Cluster.Leader(); leader == 0 {
			return rpctypes.ErrGRPCNoLeader
		}
	}
	return fault
}

func (g *gate) cancelIfLeaderless(ctx context.Context, cancel context.CancelCauseFunc) {
	var expired <-chan time.Time
	for {
		leader, changed := g.member.Cluster.Leader()
		if leader != 0 {
			expired = nil
		} else if expired == nil {
			expired = time.After(leaderlessElections * g.config.ElectionTimeout)
		}
		select {
		case <-changed:
		case <-expired:
			cancel(rpctypes.ErrGRPCNoLeader)
			return
		case <-ctx.Done():
			return
		}
	}
}

func requiresLeader(ctx context.Context) bool {
	return firstValue(ctx, rpctypes.MetadataRequireLeaderKey) == rpctypes.MetadataHasLeader
}

func firstValue(ctx context.Context, key string) string {
	if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}
