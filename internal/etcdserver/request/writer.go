package request

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Forwarder takes a write to the journal's leader. Its methods run on the loop.
type Forwarder interface {
	Submit(*forwarder.Write)
	Abandon(*forwarder.Write)
}

// Writer has the leader decide writes, and waits for their outcomes.
type Writer struct {
	waiter     *Waiter
	authorizer *Authorizer
	forwarder  Forwarder
}

// NewWriter returns a Writer that any goroutine may use.
func NewWriter(w *Waiter, a *Authorizer, f Forwarder) *Writer {
	return &Writer{waiter: w, authorizer: a, forwarder: f}
}

// Write has a request of ctx's caller decided exactly once. It returns the
// outcome, a view that has applied it, and the outcome's error if it has one.
// Only the caller's identity is checked here: the leader checks its permissions.
func (w *Writer) Write(ctx context.Context, body proto.Message) (journal.Outcome, *journal.View, error) {
	for {
		caller, err := w.authorizer.Authorize(ctx, auth.Rights.Known)
		if err != nil {
			return journal.Outcome{}, nil, err
		}
		retry, err := retryOf(ctx, caller, body)
		if err != nil {
			return journal.Outcome{}, nil, err
		}
		write := forwarder.Write{Body: body, Caller: caller, Retry: retry}
		// Values are compressed here and nowhere else: on the client's goroutine, and before any copy is made.
		if txn, ok := body.(*pb.TxnRequest); ok && w.authorizer.views.Latest().Format >= wire.Format2 {
			write.Body, write.Compressed = mvcc.CompressPuts(txn)
		}
		outcome, view, err := w.submit(ctx, write)
		// A member that lagged may have known neither the token nor that auth is on.
		// By applying the leader's refusal it has caught up, so it identifies the caller again.
		if !errors.Is(err, auth.ErrInvalidToken) {
			return outcome, view, err
		}
	}
}

// WriteAsServer has a request of the server's own decided, whoever ctx's caller is.
func (w *Writer) WriteAsServer(ctx context.Context, body proto.Message) error {
	_, _, err := w.submit(ctx, forwarder.Write{Body: body})
	return err
}

func (w *Writer) submit(ctx context.Context, write forwarder.Write) (journal.Outcome, *journal.View, error) {
	// After a failure the loop runs on for a moment, and must take no new write.
	if w.waiter.scheduler.Stopped() {
		return journal.Outcome{}, nil, ErrStopped
	}
	p := &pendingWrite{Write: write, done: make(chan struct{})}
	p.Size = proto.Size(write.Body)
	p.Deadline = w.waiter.deadline(ctx)
	p.Done = p.finish
	w.waiter.Post(func() { w.forwarder.Submit(&p.Write) })
	if err := w.waiter.Wait(ctx, p.done); err != nil {
		if !errors.Is(err, ErrStopped) {
			w.waiter.Post(func() { w.forwarder.Abandon(&p.Write) })
		}
		return journal.Outcome{}, nil, err
	}
	return p.outcome, p.view, p.outcome.Err
}

// pendingWrite carries a write to the loop and its outcome back.
type pendingWrite struct {
	forwarder.Write
	// These are set before done is closed.
	outcome journal.Outcome
	view    *journal.View
	done    chan struct{}
}

func (p *pendingWrite) finish(o journal.Outcome, v *journal.View) {
	p.outcome, p.view = o, v
	close(p.done)
}
