package service

import (
	"context"
	"errors"
	"log/slog"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
)

// Auth is etcd's Auth service. It also checks callers on behalf of the other services.
type Auth struct {
	writer     *request.Writer
	views      *request.Views
	authorizer *request.Authorizer
	headers    Headers
	config     AuthConfig
}

// AuthConfig is what Auth needs besides the path of requests.
type AuthConfig struct {
	Passwords *auth.Passwords
	Tokens    *auth.Tokens
	// Wall returns the date, which tokens carry.
	Wall   func() time.Time
	Logger *slog.Logger
}

// NewAuth returns the Auth service.
func NewAuth(p request.Path, h Headers, c AuthConfig) *Auth {
	return &Auth{writer: p.Writer, views: p.Views, authorizer: p.Authorizer, headers: h, config: c}
}

// Permit returns an error unless ctx's caller has what it needs. It needs no quorum.
func (a *Auth) Permit(ctx context.Context, need request.Need) error {
	_, err := a.authorizer.Authorize(ctx, need)
	return err
}

// Monitor is Permit for a call that goes on. If its caller loses what it needs,
// the call is revoked before any later write reaches a watcher.
func (a *Auth) Monitor(ctx context.Context, call auth.Call) (auth.Permission, error) {
	return a.authorizer.Monitor(ctx, call)
}

// Read returns the current users and roles, to a caller that need allows.
func (a *Auth) Read(ctx context.Context, need request.Need) (*auth.Store, *pb.ResponseHeader, error) {
	view, err := a.authorizer.AuthorizedView(ctx, need)
	if err != nil {
		return nil, nil, err
	}
	return view.Auth, a.headers.At(view.Revision), nil
}

// Change makes the change in req's one Auth field. A password in it is replaced by its hash.
func (a *Auth) Change(ctx context.Context, req *pb.InternalRaftRequest) (*pb.ResponseHeader, error) {
	if err := a.hashPassword(ctx, req); err != nil {
		return nil, err
	}
	outcome, _, err := a.writer.Write(ctx, req)
	if err != nil {
		return nil, err
	}
	return a.headers.At(outcome.Revision), nil
}

// hashPassword replaces a password by its hash. A hash that the client sent is kept
// only where etcd accepts one, which is in a change that has no password.
func (a *Auth) hashPassword(ctx context.Context, req *pb.InternalRaftRequest) (err error) {
	if r := req.AuthUserAdd; r != nil {
		if !r.Options.GetNoPassword() {
			r.HashedPassword, err = a.config.Passwords.Hash(ctx, r.Password)
		}
		r.Password = ""
	}
	if r := req.AuthUserChangePassword; r.GetPassword() != "" {
		r.HashedPassword, err = a.config.Passwords.Hash(ctx, r.Password)
		r.Password = ""
	}
	return err
}

// Authenticate trades a password for a token that every member takes.
func (a *Auth) Authenticate(ctx context.Context, req *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	view, err := a.views.Linearizable(ctx)
	if err != nil {
		return nil, err
	}
	if err := a.config.Passwords.Check(ctx, view.Auth, req.Name, req.Password); err != nil {
		if errors.Is(err, auth.ErrLoginFailed) {
			a.config.Logger.Warn("refused a login", "user", req.Name[:min(len(req.Name), longestLoggedName)])
		}
		return nil, err
	}
	// The check took a while, and a signed token is valid only at the latest revision of
	// the users and roles. So it takes that one, if the password is still the same.
	if latest := a.views.Latest(); latest.Auth.SamePassword(req.Name, view.Auth.Revision()) {
		view = latest
	}
	token, login, err := a.config.Tokens.Issue(req.Name, view.Auth.Revision(), a.config.Wall())
	if err == nil && login != nil {
		err = a.writer.WriteAsServer(ctx, forwarder.LoginBody(*login))
	}
	if err != nil {
		return nil, err
	}
	return &pb.AuthenticateResponse{Header: a.headers.At(view.Revision), Token: token}, nil
}

// longestLoggedName keeps a stranger from filling the log.
const longestLoggedName = 256
