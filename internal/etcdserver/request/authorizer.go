package request

import (
	"context"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
)

// Need is the permission that a call needs. It returns the error that denies a caller who lacks it.
type Need = func(auth.Rights) error

// Authorizer checks callers against the users and roles of a view.
type Authorizer struct {
	views   *Views
	tokens  *auth.Tokens
	monitor *auth.Monitor
	// catchUpTimeout limits the wait for a newer view before a caller is denied.
	catchUpTimeout time.Duration
}

// NewAuthorizer returns an Authorizer that any goroutine may use.
func NewAuthorizer(v *Views, tokens *auth.Tokens, monitor *auth.Monitor, electionTimeout time.Duration) *Authorizer {
	return &Authorizer{views: v, tokens: tokens, monitor: monitor, catchUpTimeout: electionTimeout}
}

// Authorize checks ctx's caller in the latest view, so it needs no quorum. The
// caller's token or permission may be newer than that view, so it tries to catch
// up before it denies the call.
func (a *Authorizer) Authorize(ctx context.Context, need Need) (auth.Caller, error) {
	caller, denial := a.check(ctx, a.views.Latest(), need)
	if denial == nil {
		return caller, nil
	}
	a.tryToCatchUp(ctx)
	return a.check(ctx, a.views.Latest(), need)
}

// AuthorizedView returns a linearizable view, if ctx's caller has what it needs in that view.
func (a *Authorizer) AuthorizedView(ctx context.Context, need Need) (*journal.View, error) {
	view, err := a.views.Linearizable(ctx)
	if err == nil {
		_, err = a.check(ctx, view, need)
	}
	return view, err
}

// Monitor is Authorize for a call that goes on, such as a watch. The call is
// checked again at each change of users or roles.
func (a *Authorizer) Monitor(ctx context.Context, call auth.Call) (auth.Permission, error) {
	shown := credentialsOf(ctx)
	for caughtUp := false; ; {
		view := a.views.Latest()
		caller, denial := a.check(ctx, view, call.Need)
		// A member that has yet to hear that auth is on does not look at tokens. It
		// would take the token's user for a stranger, and revoke the call once it hears.
		tokenUnchecked := shown != nil && shown.HasToken && !view.Auth.Enabled()
		if !caughtUp && (denial != nil || tokenUnchecked) {
			a.tryToCatchUp(ctx)
			caughtUp = true
			continue
		}
		if denial != nil {
			return nil, denial
		}
		// Add fails if the users or roles have changed since the view.
		if permission, ok := a.monitor.Add(caller, view.Auth, call); ok {
			return permission, nil
		}
	}
}

// check identifies ctx's caller, and asks need about its rights in one view. A
// stream's token is thus looked at for each request, and may expire between two.
func (a *Authorizer) check(ctx context.Context, view *journal.View, need Need) (caller auth.Caller, err error) {
	if shown := credentialsOf(ctx); shown != nil {
		caller = a.tokens.Identify(*shown, a.views.waiter.loop.Now())
	}
	return caller, need(view.Auth.Rights(caller, view.Leases))
}

func (a *Authorizer) tryToCatchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, a.catchUpTimeout)
	defer cancel()
	_, _ = a.views.Linearizable(ctx) // Without a quorum, what this member knows must do.
}
