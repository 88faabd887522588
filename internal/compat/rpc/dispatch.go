package rpc

import (
	"cmp"
	"context"
	"time"
	"unicode/utf8"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat/check"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
)

// leaderlessElections is how many election timeouts a member may go without a
// leader before it ends the streams that require one. An ordinary election is
// shorter than that, and so ends none.
const leaderlessElections = 3

// dispatcher holds the steps that all handlers share on their way to the member:
// checking a call's metadata, choosing the context that it runs under, and
// translating its error. A handler reaches them through serveUnary, serveWrite
// or one of the stream methods.
//
// These steps are not interceptors, because each handler supplies the result of
// its own request check and says whether it writes. What applies to every call
// alike is an interceptor: see guard and budgeter.
type dispatcher struct {
	memberID uint64
	cluster  Cluster
	auth     Auth

	maxRequestBytes int
	electionTimeout time.Duration

	// running ends when the server starts to shut down.
	running context.Context
}

// serveUnary passes a request to the member, and translates the member's error.
// invalid is what package check found wrong with the request, or nil. It is an
// argument because etcd reports a fault in the call's metadata first.
func serveUnary[Request, Response any](ctx context.Context, d *dispatcher, r Request, invalid error, call func(context.Context, Request) (*Response, error)) (*Response, error) {
	if err := cmp.Or(checkMetadata(ctx, d.cluster), invalid); err != nil {
		return nil, err
	}
	response, err := call(ctx, r)
	return response, toStatus(err)
}

// serveWrite is serveUnary for a request that goes through the journal. It also
// applies --max-request-bytes, and passes on the client's retry ID, if any.
func serveWrite[Request proto.Message, Response any](ctx context.Context, d *dispatcher, r Request, invalid error, call func(context.Context, Request) (*Response, error)) (*Response, error) {
	size := proto.Size(r)
	if size > admission.Small {
		if conn, ok := connectionOf(ctx); ok {
			release := conn.ChargeWrite(int64(size))
			defer release()
		}
	}
	if invalid == nil {
		invalid = check.Size(size, d.memberID, d.maxRequestBytes)
	}
	if invalid == nil {
		ctx, invalid = withRetryID(ctx)
	}
	return serveUnary(ctx, d, r, invalid, call)
}

// stream is serveUnary for a streaming call. If the client requires a leader,
// the call's context ends once the member has gone without one for too long.
func (d *dispatcher) stream(ctx context.Context, invalid error, call func(context.Context) error) error {
	if err := cmp.Or(checkMetadata(ctx, d.cluster), invalid); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if requiresLeader(ctx) {
		go d.cancelIfLeaderless(ctx, cancel)
	}
	err := call(ctx)
	if err != nil && ctx.Err() != nil {
		// The call may know only that it was cancelled. The client must know why.
		err = context.Cause(ctx)
	}
	return toStatus(err)
}

// endlessStream is stream for a call that may never end by itself, such as a
// watch. Its context also ends when the server shuts down or the member pauses,
// with an error that sends the client to another member.
func (d *dispatcher) endlessStream(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(d.running, func() { cancel(context.Cause(d.running)) })()
	// A paused member receives no entries, so it would leave the stream silent.
	serving := d.cluster.Serving()
	defer context.AfterFunc(serving, func() { cancel(context.Cause(serving)) })()
	return d.stream(ctx, nil, call)
}

// monitoredStream is stream for one long response, such as a snapshot. Its
// context also ends if the caller loses the rights that need asks for.
func (d *dispatcher) monitoredStream(ctx context.Context, invalid error, need need, call func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	return d.stream(ctx, invalid, func(ctx context.Context) error {
		running := &runningCall{need, cancel}
		permission, err := d.auth.Monitor(ctx, running)
		if err != nil {
			return err
		}
		defer permission.Release(running)
		return call(ctx)
	})
}

// runningCall is an auth.Call that is revoked by cancelling its context.
type runningCall struct {
	need   need
	cancel context.CancelCauseFunc
}

func (c *runningCall) Need(r auth.Rights) error { return c.need(r) }
func (c *runningCall) Revoke(denial error)      { c.cancel(denial) }

func (d *dispatcher) cancelIfLeaderless(ctx context.Context, cancel context.CancelCauseFunc) {
	var expired <-chan time.Time
	for {
		leader, changed := d.cluster.Leader()
		if leader != 0 {
			expired = nil
		} else if expired == nil {
			expired = time.After(leaderlessElections * d.electionTimeout)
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

// checkMetadata refuses a call whose client API version is not text, or that
// requires a leader while the member knows none.
func checkMetadata(ctx context.Context, cluster Cluster) error {
	if !utf8.ValidString(firstValue(ctx, rpctypes.MetadataClientAPIVersionKey)) {
		return rpctypes.ErrGRPCInvalidClientAPIVersion
	}
	if requiresLeader(ctx) {
		if leader, _ := cluster.Leader(); leader == 0 {
			return rpctypes.ErrGRPCNoLeader
		}
	}
	return nil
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
