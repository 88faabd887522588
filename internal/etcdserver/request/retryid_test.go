package request_test

import (
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
)

func TestWhatARetryIDAndItsDigestDependOn(t *testing.T) {
	type attempt struct {
		user, client, request string
		body                  proto.Message
	}
	addUser := func(name, hash string) attempt {
		return attempt{"root", "c", "1", &pb.InternalRaftRequest{AuthUserAdd: &pb.AuthUserAddRequest{Name: name, HashedPassword: hash}}}
	}
	changePassword := func(hash string) attempt {
		return attempt{"root", "c", "1", &pb.InternalRaftRequest{AuthUserChangePassword: &pb.AuthUserChangePasswordRequest{Name: "u", HashedPassword: hash}}}
	}
	first := attempt{"root", "ab", "c", put("k")}
	for name, test := range map[string]struct {
		a, b               attempt
		sameID, sameDigest bool
	}{
		"a repeat":                       {first, attempt{"root", "ab", "c", put("k")}, true, true},
		"another client":                 {first, attempt{"root", "x", "c", put("k")}, false, true},
		"another request":                {first, attempt{"root", "ab", "x", put("k")}, false, true},
		"the same letters, split anew":   {first, attempt{"root", "a", "bc", put("k")}, false, true},
		"another key":                    {first, attempt{"root", "ab", "c", put("x")}, true, false},
		"another user":                   {first, attempt{"alice", "ab", "c", put("k")}, true, false},
		"a new user with another salt":   {addUser("u", "one"), addUser("u", "two"), true, true},
		"a new user with another name":   {addUser("u", "one"), addUser("v", "one"), true, false},
		"a new password in another salt": {changePassword("one"), changePassword("two"), true, true},
		"another type with the same bytes": {
			attempt{"root", "c", "1", &pb.LeaseRevokeRequest{ID: 5}}, attempt{"root", "c", "1", &pb.LeaseKeepAliveRequest{ID: 5}}, true, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
				m.EnableAuth()
				m.GrantRoot("alice")
				m.Decide = func(*journal.State, proto.Message) journal.Record { return journal.Record{} }
				created := time.Now().Add(-time.Second)
				send := func(a attempt) *journal.Retry {
					ctx := request.WithRetryID(m.Login(a.user), request.RetryID{Client: a.client, Request: a.request, Created: created})
					body := proto.Clone(a.body)
					expect.Error(t, write(ctx, m, body), nil)
					submitted, _ := m.Writes()
					last := submitted[len(submitted)-1]
					expect.Equal(t, "the body is forwarded whole", proto.Equal(last.Body, a.body), true)
					expect.Equal(t, "the creation time", last.Retry.Created, created.UnixMilli())
					return last.Retry
				}
				a, b := send(test.a), send(test.b)
				expect.Equal(t, "same ID", a.ID == b.ID, test.sameID)
				expect.Equal(t, "same digest", a.Digest == b.Digest, test.sameDigest)
			})
		})
	}
}

func TestOnlyAClientsOwnWriteCarriesItsRetryID(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		expect.Error(t, write(t.Context(), m, put("k")), nil)
		expect.Error(t, m.Writer.WriteAsServer(request.WithRetryID(t.Context(), request.RetryID{Client: "c"}), put("k")), nil)
		submitted, _ := m.Writes()
		expect.Equal(t, "the ID of a write that was given none", submitted[0].Retry, nil)
		expect.Equal(t, "the ID of the server's write", submitted[1].Retry, nil)
	})
}
