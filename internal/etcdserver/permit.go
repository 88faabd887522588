package etcdserver

import (
	"context"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
)

// clientContext is context.WithValue in one allocation, since every call has one.
type clientContext struct {
	context.Context
	credentials auth.Credentials
}

type credentialsKey struct{}

func (c *clientContext) Value(key any) any {
	if key == (credentialsKey{}) {
		return &c.credentials
	}
	return c.Context.Value(key)
}

// WithCredentials marks a call as a client's, even one that has shown nothing.
// A call without the mark is the server's own, and is never denied.
func WithCredentials(ctx context.Context, c auth.Credentials) context.Context {
	return &clientContext{ctx, c}
}

// asServer is for the work behind a call that has been allowed as a whole.
func asServer(ctx context.Context) context.Context {
	return context.WithValue(ctx, credentialsKey{}, nil)
}

// judge asks need about ctx's caller, in one view. A stream's token is thus
// looked at for each request, and may expire between two.
func (a access) judge(ctx context.Context, view *journal.View, need func(auth.Rights) error) (caller auth.Caller, err error) {
	if shown, ok := ctx.Value(credentialsKey{}).(*auth.Credentials); ok {
		caller = a.tokens.Identify(*shown, a.env.Loop.Now())
	}
	return caller, need(view.Auth.Rights(caller, view.Leases))
}

// permit is judge in the latest view, which needs no quorum. The token or the
// permission may be newer than that, so before a refusal it tries to catch up.
func (a access) permit(ctx context.Context, need func(auth.Rights) error) (auth.Caller, error) {
	caller, refusal := a.judge(ctx, a.journal.View(), need)
	if refusal == nil {
		return caller, nil
	}
	a.tryToCatchUp(ctx)
	return a.judge(ctx, a.journal.View(), need)
}

func (a access) tryToCatchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, a.env.ElectionTimeout)
	defer cancel()
	_, _ = a.view(ctx, false) // Without a quorum, what this member knows must do.
}

// monitorCall is permit for a call that is judged again at each change of users or roles.
func (a access) monitorCall(ctx context.Context, call auth.Call) (auth.Permission, error) {
	shown, _ := ctx.Value(credentialsKey{}).(*auth.Credentials)
	for caughtUp := false; ; {
		view := a.journal.View()
		caller, refusal := a.judge(ctx, view, call.Need)
		// A member that has yet to hear that auth is on would take the token's user for a stranger, and revoke the call once it hears.
		tokenUnchecked := shown != nil && shown.HasToken && !view.Auth.Enabled()
		if !caughtUp && (refusal != nil || tokenUnchecked) {
			a.tryToCatchUp(ctx)
			caughtUp = true
			continue
		}
		if refusal != nil {
			return nil, refusal
		}
		if permission, ok := a.monitor.Add(caller, view.Auth, call); ok {
			return permission, nil
		}
	}
}

// viewFor returns a current view in which ctx's caller has what a read needs.
func (a access) viewFor(ctx context.Context, need func(auth.Rights) error) (*journal.View, error) {
	view, err := a.view(ctx, false)
	if err == nil {
		_, err = a.judge(ctx, view, need)
	}
	return view, err
}
