package request

import (
	"context"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
)

// clientContext does what context.WithValue does in one allocation, since every call has one.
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

// WithCredentials marks a call as a client's, even if the client has shown no
// credentials. A call without that mark is the server's own, and is never denied.
func WithCredentials(ctx context.Context, c auth.Credentials) context.Context {
	return &clientContext{ctx, c}
}

// AsServer drops the client's credentials, for the work behind a call that has been allowed as a whole.
func AsServer(ctx context.Context) context.Context {
	return context.WithValue(ctx, credentialsKey{}, nil)
}

// credentialsOf returns nil for a call of the server's own.
func credentialsOf(ctx context.Context) *auth.Credentials {
	shown, _ := ctx.Value(credentialsKey{}).(*auth.Credentials)
	return shown
}
