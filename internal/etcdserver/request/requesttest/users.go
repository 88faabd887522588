package requesttest

import (
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
)

// EnableAuth commits two users and turns auth on. The user root may do anything, and alice nothing.
func (m *Member) EnableAuth() {
	m.t.Helper()
	for _, name := range []string{"root", "alice"} {
		m.commitRequest(&pb.InternalRaftRequest{AuthUserAdd: &pb.AuthUserAddRequest{Name: name, Options: &authpb.UserAddOptions{NoPassword: true}}})
	}
	m.GrantRoot("root")
	m.commitRequest(&pb.InternalRaftRequest{AuthEnable: &pb.AuthEnableRequest{}})
}

// GrantRoot commits that a user has the role root.
func (m *Member) GrantRoot(user string) {
	m.t.Helper()
	m.commitRequest(&pb.InternalRaftRequest{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: user, Role: "root"}})
}

// RevokeRoot undoes GrantRoot.
func (m *Member) RevokeRoot(user string) {
	m.t.Helper()
	m.commitRequest(&pb.InternalRaftRequest{AuthUserRevokeRole: &pb.AuthUserRevokeRoleRequest{Name: user, Role: "root"}})
}

// Login commits a user's login at another member, and returns the context of a call with its token.
func (m *Member) Login(user string) context.Context {
	m.t.Helper()
	var revision auth.Revision
	m.log.change(func() { revision = m.log.state.Auth.Revision() })
	token, login, err := m.Tokens.Issue(user, revision, time.Now())
	m.must(err)
	m.Commit(journal.Login{Login: *login})
	return request.WithCredentials(m.t.Context(), auth.Credentials{Token: token, HasToken: true})
}

// Anonymous returns the context of a client's call that has no credentials.
func (m *Member) Anonymous() context.Context {
	return request.WithCredentials(m.t.Context(), auth.Credentials{})
}
