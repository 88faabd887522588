package sequencer

import (
	"log/slog"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/expect"
)

// holderOf returns a caller that has a certificate with this name.
func holderOf(t *testing.T, name string) auth.Caller {
	tokens, err := auth.NewTokens(auth.Config{ClientCertAuth: true}, slog.Default())
	check(t, err)
	return tokens.Identify(auth.Credentials{CommonName: name, HasCertificate: true}, time.Time{})
}

func (g *rig) fetchFor(user string, body proto.Message) *task {
	t := g.fetch(body)
	t.Caller = holderOf(g.t, user)
	return t
}

// rigWithAnn lets ann write the key "a".
func rigWithAnn(t *testing.T) *rig {
	g := newRig(t)
	g.state.Auth = auth.Load(auth.Tables{
		Enabled: true,
		Users:   []*authpb.User{{Name: []byte("root"), Roles: []string{"root"}}, {Name: []byte("ann"), Roles: []string{"writer"}}},
		Roles:   []*authpb.Role{{Name: []byte("writer"), KeyPermission: []*authpb.Permission{{PermType: authpb.Permission_WRITE, Key: []byte("a")}}}},
	})
	return g
}

var (
	revokeAnn = &pb.InternalRaftRequest{AuthUserRevokeRole: &pb.AuthUserRevokeRoleRequest{Name: "ann", Role: "writer"}}
	grantAnn  = &pb.InternalRaftRequest{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: "ann", Role: "writer"}}
)

func TestAWriteIsJudgedWhenItIsDecided(t *testing.T) {
	g := rigWithAnn(t)
	g.do(&pb.LeaseGrantRequest{ID: 1, TTL: 60}, nil)
	revoke := g.fetchFor("ann", &pb.LeaseRevokeRequest{ID: 1})
	g.finish(g.fetchFor("root", put("b", "", 1)), nil)
	g.finish(revoke, auth.ErrPermissionDenied)

	write := g.fetchFor("ann", put("a", "", 0))
	g.finish(g.fetchFor("ann", revokeAnn), auth.ErrPermissionDenied)
	g.finish(g.fetchFor("root", revokeAnn), nil)
	g.finish(write, auth.ErrPermissionDenied)
}

func TestARetryOutlivesADenialAndADenialHidesNoSuccess(t *testing.T) {
	g := rigWithAnn(t)
	attempt := func(want error) {
		t.Helper()
		write := g.fetchFor("ann", put("a", "", 0))
		write.Retry = &journal.Retry{Created: g.now.UnixMilli()}
		g.finish(write, want)
	}
	g.do(revokeAnn, nil)
	attempt(auth.ErrPermissionDenied)
	g.do(grantAnn, nil)
	attempt(nil)
	g.do(revokeAnn, nil)
	attempt(nil)
	expect.Equal(t, "the key's version", g.version("a"), 1)
}

func TestADeniedWriteReadsNothingAndIsNotDecidedUnread(t *testing.T) {
	g := rigWithAnn(t)
	g.do(put("a", "", 0), nil)
	g.do(revokeAnn, nil)
	fetch := func(txn *pb.TxnRequest) *task {
		write := g.fetchFor("ann", txn)
		write.fetched = fetched{}
		check(t, write.read(&journal.View{Summary: g.state.Summary, Leases: g.state.Leases}, g.keys(), byScan, maxChange))
		return write
	}
	everything, own := fetch(remove("\x00", "\x00")), fetch(put("a", "", 0))
	expect.Equal(t, "the keys read", g.keysOf(everything), 0)

	g.do(grantAnn, nil)
	expect.Equal(t, "what is still denied is fetched again", g.needsRefetch(everything), false)
	g.finish(everything, auth.ErrPermissionDenied)
	expect.Equal(t, "what has been allowed since is fetched again", g.needsRefetch(own), true)
	g.finish(fetch(put("a", "", 0)), nil)
	expect.Equal(t, "the key's version", g.version("a"), 2)
}
