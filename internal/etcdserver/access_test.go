package etcdserver

import (
	"errors"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func TestAReadThatWaitsForARegionIsJudgedAgain(t *testing.T) {
	ctx := t.Context()
	m, err := Start(ctx, loneConfig(t))
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	}()
	<-m.Ready()
	attempts, anonymous := 0, request.WithCredentials(ctx, auth.Credentials{})
	err = m.Path.Reader.Read(anonymous, m.Path.Views.Latest(), func(r auth.Rights) error { return r.Read([]byte("a"), nil) }, func(mvcc.Snapshot) error {
		if attempts++; attempts > 1 {
			return nil
		}
		for _, change := range []*pb.InternalRaftRequest{
			{AuthUserAdd: &pb.AuthUserAddRequest{Name: "root", Options: &authpb.UserAddOptions{NoPassword: true}}},
			{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"}},
			{AuthEnable: &pb.AuthEnableRequest{}},
		} {
			if _, err := m.Auth.Change(ctx, change); err != nil {
				return err
			}
		}
		return multiregion.ErrUnavailable
	})
	if !errors.Is(err, auth.ErrNoUser) || attempts != 1 {
		t.Errorf("got error %v after %d attempts", err, attempts)
	}
}
