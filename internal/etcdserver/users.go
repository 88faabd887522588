package etcdserver

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
)

// Auth is etcd's Auth service.
type Auth struct {
	access    access
	passwords *auth.Passwords
}

// Permit returns what need says of ctx's caller. It needs no quorum.
func (a *Auth) Permit(ctx context.Context, need func(auth.Rights) error) error {
	_, err := a.access.permit(ctx, need)
	return err
}

// Monitor is Permit for a call that goes on. If its caller loses what it needs,
// the call is revoked before any later write reaches a watcher.
func (a *Auth) Monitor(ctx context.Context, call auth.Call) (auth.Permission, error) {
	return a.access.monitorCall(ctx, call)
}

// Read returns the current users and roles, to a caller that need allows.
func (a *Auth) Read(ctx context.Context, need func(auth.Rights) error) (*auth.Store, *pb.ResponseHeader, error) {
	view, err := a.access.viewFor(ctx, need)
	if err != nil {
		return nil, nil, err
	}
	return view.Auth, a.access.header(view.Revision), nil
}

// Change makes the change in req's one Auth field. A password in it is replaced by its hash.
func (a *Auth) Change(ctx context.Context, req *pb.InternalRaftRequest) (*pb.ResponseHeader, error) {
	if err := a.hashPassword(ctx, req); err != nil {
		return nil, err
	}
	outcome, _, err := a.access.write(ctx, req)
	if err != nil {
		return nil, err
	}
	return a.access.header(outcome.Revision), nil
}

// hashPassword leaves a client's own hash only where etcd takes one: in a change with no password.
func (a *Auth) hashPassword(ctx context.Context, req *pb.InternalRaftRequest) (err error) {
	if r := req.AuthUserAdd; r != nil {
		if !r.Options.GetNoPassword() {
			r.HashedPassword, err = a.passwords.Hash(ctx, r.Password)
		}
		r.Password = ""
	}
	if r := req.AuthUserChangePassword; r.GetPassword() != "" {
		r.HashedPassword, err = a.passwords.Hash(ctx, r.Password)
		r.Password = ""
	}
	return err
}

// Authenticate trades a password for a token that every member takes.
func (a *Auth) Authenticate(ctx context.Context, req *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	view, err := a.access.view(ctx, false)
	if err != nil {
		return nil, err
	}
	if err := a.passwords.Check(ctx, view.Auth, req.Name, req.Password); err != nil {
		if errors.Is(err, auth.ErrLoginFailed) {
			a.access.env.Logger.Warn("refused a login", "user", req.Name[:min(len(req.Name), longestLoggedName)])
		}
		return nil, err
	}
	// The check took a while, and a signed token is good only at the latest revision.
	if latest := a.access.journal.View(); latest.Auth.SamePassword(req.Name, view.Auth.Revision()) {
		view = latest
	}
	token, login, err := a.access.tokens.Issue(req.Name, view.Auth.Revision(), a.access.env.Loop.Wall())
	if err == nil && login != nil {
		_, _, err = a.access.submit(ctx, forwarder.Write{Body: forwarder.LoginBody(*login)})
	}
	if err != nil {
		return nil, err
	}
	return &pb.AuthenticateResponse{Header: a.access.header(view.Revision), Token: token}, nil
}

// longestLoggedName keeps a stranger from filling the log.
const longestLoggedName = 256

// noteLogin gives a token its whole TTL, whatever the issuer's clock says. But
// a member that is starting replays old logins, which must not come back to life.
func (c *core) noteLogin(l auth.Login) {
	start := c.env.Loop.Now()
	if !c.caughtUp {
		// One that lies in the future was dated by a wrong clock, and may be just as old.
		start = start.Add(-c.env.Loop.Wall().Sub(l.Issued).Abs())
	}
	c.tokens.Note(l, start)
}
