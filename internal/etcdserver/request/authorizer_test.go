package request_test

import (
	"context"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
)

func authorizeRoot(ctx context.Context, m *requesttest.Member) error {
	_, err := m.Authorizer.Authorize(ctx, auth.Rights.Root)
	return err
}

func TestOnlyCallsThatAreMarkedAsAClientsCanBeDenied(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.EnableAuth()
		expect.Error(t, authorizeRoot(t.Context(), m), nil)
		expect.Error(t, authorizeRoot(m.Anonymous(), m), auth.ErrNoUser)
		expect.Error(t, authorizeRoot(request.WithRetryID(m.Anonymous(), request.RetryID{}), m), auth.ErrNoUser)
		expect.Error(t, authorizeRoot(request.AsServer(m.Anonymous()), m), nil)
	})
}

func TestAuthorizeCatchesUpOnlyBeforeADenial(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.EnableAuth()
		expect.Error(t, authorizeRoot(m.Login("root"), m), nil)
		expect.Equal(t, "rounds for a caller that is allowed", m.Rounds(), 0)
		m.Lag()
		m.GrantRoot("alice")
		expect.Error(t, authorizeRoot(m.Login("alice"), m), nil)
	})
}

func TestWithoutAQuorumADenialTakesOneElectionTimeout(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.EnableAuth()
		m.LoseQuorum()
		began := time.Now()
		expect.Error(t, authorizeRoot(m.Login("alice"), m), auth.ErrPermissionDenied)
		expect.Equal(t, "the wait", time.Since(began), requesttest.ElectionTimeout)
	})
}

func TestAuthorizedViewSeesARevocationThatTheMemberHadNotApplied(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.EnableAuth()
		m.GrantRoot("alice")
		alice := m.Login("alice")
		m.Lag()
		m.RevokeRoot("alice")
		_, err := m.Authorizer.AuthorizedView(alice, auth.Rights.Root)
		expect.Error(t, err, auth.ErrPermissionDenied)
	})
}

// rootCall is a running call that needs the role root.
type rootCall struct {
	// afterFirstCheck, if set, runs once the call's rights have first been looked at.
	afterFirstCheck func()
	revoked         error
}

func (c *rootCall) Need(r auth.Rights) error {
	if run := c.afterFirstCheck; run != nil {
		c.afterFirstCheck = nil
		run()
	}
	return r.Root()
}

func (c *rootCall) Revoke(err error) { c.revoked = err }

func TestAMonitoredCallLastsUntilItsPermissionGoes(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		// The member starts out knowing neither that auth is on nor the token.
		m.Lag()
		m.EnableAuth()
		m.GrantRoot("alice")
		call := &rootCall{}
		_, err := m.Authorizer.Monitor(m.Login("alice"), call)
		expect.Error(t, err, nil)
		_, err = m.Views.Linearizable(t.Context())
		expect.Error(t, err, nil)
		expect.Error(t, call.revoked, nil)
		m.RevokeRoot("alice")
		expect.Error(t, call.revoked, auth.ErrPermissionDenied)
	})
}

func TestMonitorDoesNotMissARevocationDuringItsCheck(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.EnableAuth()
		m.GrantRoot("alice")
		_, err := m.Authorizer.Monitor(m.Login("alice"), &rootCall{afterFirstCheck: func() { m.RevokeRoot("alice") }})
		expect.Error(t, err, auth.ErrPermissionDenied)
	})
}
