package service

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/crypto/bcrypt"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
)

func TestAPasswordIsLoggedOnlyAsItsHashAndBuysAToken(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		passwords := auth.NewPasswords(auth.Config{BcryptCost: bcrypt.MinCost}, discard)
		service := NewAuth(m.Path, headersOf(m), AuthConfig{Passwords: passwords, Tokens: m.Tokens, Wall: time.Now, Logger: discard})
		change := func(req *pb.InternalRaftRequest) {
			header, err := service.Change(t.Context(), req)
			expect.Error(t, err, nil)
			expectHeader(t, header, 1)
		}
		login := func(password string, want error) context.Context {
			t.Helper()
			resp, err := service.Authenticate(m.Anonymous(), &pb.AuthenticateRequest{Name: "bob", Password: password})
			expect.Error(t, err, want)
			return request.WithCredentials(t.Context(), auth.Credentials{Token: resp.GetToken(), HasToken: true})
		}
		ownHash, err := passwords.Hash(t.Context(), "hashed by the client")
		expect.Error(t, err, nil)

		change(&pb.InternalRaftRequest{AuthUserAdd: &pb.AuthUserAddRequest{Name: "bob", Password: "first secret", HashedPassword: ownHash}})
		login("first secret", auth.ErrNotEnabled)
		m.Lag()
		m.EnableAuth()
		login("hashed by the client", auth.ErrLoginFailed)
		bob := login("first secret", nil)
		expect.Error(t, service.Permit(bob, auth.Rights.Known), nil)
		_, _, err = service.Read(bob, auth.Rights.Root)
		expect.Error(t, err, auth.ErrPermissionDenied)

		change(&pb.InternalRaftRequest{AuthUserChangePassword: &pb.AuthUserChangePasswordRequest{Name: "bob", Password: "second secret"}})
		expect.Error(t, service.Permit(bob, auth.Rights.Known), auth.ErrInvalidToken)
		login("second secret", nil)

		change(&pb.InternalRaftRequest{AuthUserChangePassword: &pb.AuthUserChangePasswordRequest{Name: "bob", HashedPassword: ownHash}})
		login("hashed by the client", nil)

		submitted, _ := m.Writes()
		for _, w := range submitted {
			if text := fmt.Sprint(w.Body); strings.Contains(text, " secret") {
				t.Errorf("a password was forwarded: %s", text)
			}
		}
	})
}
