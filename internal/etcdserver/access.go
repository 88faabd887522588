package etcdserver

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	// longestWrite ends a write while the versions that its response needs are still kept.
	longestWrite = journal.DedupWindow - 5*time.Second
	// retryPause separates the attempts of a call that waits for other nodes.
	retryPause = 10 * time.Millisecond
)

// requestTimeout is etcd's, for a request that has no deadline of its own.
func requestTimeout(env multiregion.Env) time.Duration { return 5*time.Second + 2*env.ElectionTimeout }

// access is how a client's goroutine reaches the core. Its methods block.
type access struct {
	*core
	stopped <-chan struct{}
}

func (a access) deadline(ctx context.Context) time.Time {
	now := a.env.Loop.Now()
	if deadline, ok := ctx.Deadline(); ok {
		return now.Add(min(deadline.Sub(now), longestWrite))
	}
	return now.Add(requestTimeout(a.env))
}

// write has a request of ctx's caller decided exactly once, and returns its outcome and a view that has applied it.
func (a access) write(ctx context.Context, body proto.Message) (journal.Outcome, *journal.View, error) {
	for {
		caller, err := a.permit(ctx, auth.Rights.Known)
		if err != nil {
			return journal.Outcome{}, nil, err
		}
		retry, err := retryOf(ctx, caller, body)
		if err != nil {
			return journal.Outcome{}, nil, err
		}
		// A member that lagged may have known neither that auth is on nor the token. With the refusal it has caught up.
		if outcome, view, err := a.submit(ctx, forwarder.Write{Body: body, Caller: caller, Retry: retry}); !errors.Is(err, auth.ErrInvalidToken) {
			return outcome, view, err
		}
	}
}

func (a access) submit(ctx context.Context, w forwarder.Write) (journal.Outcome, *journal.View, error) {
	// The loop outlasts a failure for a moment.
	select {
	case <-a.stopped:
		return journal.Outcome{}, nil, ErrStopped
	default:
	}
	call := &writeCall{Write: w, done: make(chan struct{})}
	call.Size, call.Deadline, call.Done = proto.Size(w.Body), a.deadline(ctx), call.finish
	a.env.Loop.Post(func() { a.forwarder.Submit(&call.Write) })
	select {
	case <-call.done:
		return call.outcome, call.view, call.outcome.Err
	case <-ctx.Done():
		a.env.Loop.Post(func() { a.forwarder.Abandon(&call.Write) })
		return journal.Outcome{}, nil, ctx.Err()
	case <-a.stopped:
		return journal.Outcome{}, nil, ErrStopped
	}
}

type writeCall struct {
	forwarder.Write
	outcome journal.Outcome
	view    *journal.View
	done    chan struct{}
}

func (c *writeCall) finish(o journal.Outcome, v *journal.View) {
	c.outcome, c.view = o, v
	close(c.done)
}

func (a access) view(ctx context.Context, serializable bool) (*journal.View, error) {
	if serializable {
		return a.journal.View(), nil
	}
	return a.gate.pass(ctx, a.stopped)
}

// readKeys runs read on the keys of a view. While no replica can serve it, as
// when they are all catching up, it runs again on the latest view. So it does
// after waiting for the budget, since an old view keeps an old tail alive. That
// may have keys from after a revocation, so need is asked in each. It is nil
// for a read whose revision is fixed, and has been allowed.
func (a access) readKeys(ctx context.Context, view *journal.View, need func(auth.Rights) error, read func(mvcc.Snapshot) error) error {
	reservation := admission.From(ctx)
	return a.persist(ctx, func() (bool, error) {
		err := reservation.Run(ctx, func() error {
			v := cmp.Or(view, a.journal.View())
			if view = nil; need != nil {
				if _, err := a.judge(ctx, v, need); err != nil {
					return err
				}
			}
			return read(mvcc.Snapshot{Reader: a.regions.Reader(ctx, v.Ledger, v.Revision), Revision: v.Revision, Compacted: v.Compacted, Meter: reservation})
		})
		return !errors.Is(err, multiregion.ErrUnavailable), err
	})
}

// persist repeats attempt until it is final or the request's time is up.
func (a access) persist(ctx context.Context, attempt func() (final bool, err error)) error {
	var deadline time.Time
	for {
		if final, err := attempt(); final {
			return err
		}
		if deadline.IsZero() {
			deadline = a.deadline(ctx)
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return ctx.Err()
		case <-a.stopped:
			return ErrStopped
		}
		if a.env.Loop.Now().After(deadline) {
			return ErrTimeout
		}
	}
}

// visit runs a step and waits for it. If it fails, the step may still run.
func (a access) visit(ctx context.Context, step func()) error {
	done := make(chan struct{})
	a.env.Loop.Post(func() {
		step()
		close(done)
	})
	select {
	case <-done:
		return nil
	case <-time.After(requestTimeout(a.env)):
		return ErrTimeout
	case <-ctx.Done():
		return ctx.Err()
	case <-a.stopped:
		return ErrStopped
	}
}

// await polls until a condition holds or the request's time is up.
func (a access) await(ctx context.Context, holds func() bool) error {
	return a.persist(ctx, func() (bool, error) { return holds(), nil })
}
