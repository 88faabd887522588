package request_test

import (
	"context"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
)

func authorizeRoot(ctx context.Context, m *requesttest.Member) error {
	_, err := m.Authorizer.Authorize(ctx, auth.Rights.Root)
	return err
}

func TestOnlyCallsThatAreMarkedAsAClientsCanBeDenied(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.EnableAuth()
		expectErr(t, authorizeRoot(t.Context(), m), nil)
		expectErr(t, authorizeRoot(m.Anonymous(), m), auth.ErrNoUser)
		expectErr(t, authorizeRoot(request.WithRetryID(m.Anonymous(), request.RetryID{}), m), auth.ErrNoUser)
		expectErr(t, authorizeRoot(request.AsServer(m.Anonymous()), m), nil)
	})
}

func TestAuthorizeCatchesUpOnlyBeforeADenial(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.EnableAuth()
		expectErr(t, authorizeRoot(m.Login("root"), m), nil)
		expect(t, "rounds for a caller that is allowed", m.Rounds(), 0)
		m.Lag()
		m.GrantRoot("alice")
		expectErr(t, authorizeRoot(m.Login("alice"), m), nil)
	})
}

func TestWithoutAQuorumADenialTakesOneElectionTimeout(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.EnableAuth()
		m.LoseQuorum()
		began := time.Now()
		expectErr(t, authorizeRoot(m.Login("alice"), m), auth.ErrPermissionDenied)
		expect(t, "the wait", time.Since(began), requesttest.ElectionTimeout)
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
		expectErr(t, err, auth.ErrPermissionDenied)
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
		expectErr(t, err, nil)
		_, err = m.Views.Linearizable(t.Context())
		expectErr(t, err, nil)
		expectErr(t, call.revoked, nil)
		m.RevokeRoot("alice")
		expectErr(t, call.revoked, auth.ErrPermissionDenied)
	})
}

func TestMonitorDoesNotMissARevocationDuringItsCheck(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.EnableAuth()
		m.GrantRoot("alice")
		_, err := m.Authorizer.Monitor(m.Login("alice"), &rootCall{afterFirstCheck: func() { m.RevokeRoot("alice") }})
		expectErr(t, err, auth.ErrPermissionDenied)
	})
}
