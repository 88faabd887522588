package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
)

// Auth is the part of a member that holds users and roles. Its methods take the caller's
// credentials from the context.
type Auth interface {
	Permit(context.Context, need) error
	Monitor(context.Context, auth.Call) (auth.Permission, error)
	Read(context.Context, need) (*auth.Store, *pb.ResponseHeader, error)
	Change(context.Context, *pb.InternalRaftRequest) (*pb.ResponseHeader, error)
	Authenticate(context.Context, *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error)
}

// authService serves etcd's Auth service. It answers the reads from the member's table of users and
// roles, and passes each change on in etcd's envelope for it.
type authService struct {
	pb.UnimplementedAuthServer
	*dispatcher
}

func (s *authService) Authenticate(ctx context.Context, r *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	return serveUnary(ctx, s.dispatcher, r, nil, s.auth.Authenticate)
}

// readStore returns the users and roles, if need allows the caller. With an error the store is nil
// or empty, which is safe to read.
func (s *authService) readStore(ctx context.Context, need need) (*auth.Store, *pb.ResponseHeader, error) {
	if err := checkMetadata(ctx, s.cluster); err != nil {
		return nil, nil, err
	}
	store, header, err := s.auth.Read(ctx, need)
	return store, header, toStatus(err)
}

func (s *authService) AuthStatus(ctx context.Context, _ *pb.AuthStatusRequest) (*pb.AuthStatusResponse, error) {
	store, header, err := s.readStore(ctx, auth.Rights.Anyone)
	return &pb.AuthStatusResponse{Header: header, Enabled: store.Enabled(), AuthRevision: uint64(store.Revision())}, err
}

func (s *authService) UserList(ctx context.Context, _ *pb.AuthUserListRequest) (*pb.AuthUserListResponse, error) {
	store, header, err := s.readStore(ctx, auth.Rights.Root)
	return &pb.AuthUserListResponse{Header: header, Users: store.Users()}, err
}

func (s *authService) RoleList(ctx context.Context, _ *pb.AuthRoleListRequest) (*pb.AuthRoleListResponse, error) {
	store, header, err := s.readStore(ctx, auth.Rights.Root)
	return &pb.AuthRoleListResponse{Header: header, Roles: store.Roles()}, err
}

func (s *authService) UserGet(ctx context.Context, r *pb.AuthUserGetRequest) (*pb.AuthUserGetResponse, error) {
	store, header, err := s.readStore(ctx, func(rights auth.Rights) error { return rights.SeeUser(r.Name) })
	if err != nil {
		return nil, err
	}
	roles, err := store.RolesOf(r.Name)
	return &pb.AuthUserGetResponse{Header: header, Roles: roles}, toStatus(err)
}

func (s *authService) RoleGet(ctx context.Context, r *pb.AuthRoleGetRequest) (*pb.AuthRoleGetResponse, error) {
	store, header, err := s.readStore(ctx, func(rights auth.Rights) error { return rights.SeeRole(r.Role) })
	if err != nil {
		return nil, err
	}
	permissions, err := store.PermissionsOf(r.Role)
	return &pb.AuthRoleGetResponse{Header: header, Perm: permissions}, toStatus(err)
}

func (s *authService) change(ctx context.Context, r *pb.InternalRaftRequest) (*pb.ResponseHeader, error) {
	return serveWrite(ctx, s.dispatcher, r, nil, s.auth.Change)
}

func (s *authService) AuthEnable(ctx context.Context, r *pb.AuthEnableRequest) (*pb.AuthEnableResponse, error) {
	header, err := s.change(ctx, &pb.InternalRaftRequest{AuthEnable: r})
	return &pb.AuthEnableResponse{Header: header}, err
}

func (s *authService) AuthDisable(ctx context.Context, r *pb.AuthDisableRequest) (*pb.AuthDisableResponse, error) {
	header, err := s.change(ctx, &pb.InternalRaftRequest{AuthDisable: r})
	return &pb.AuthDisableResponse{Header: header}, err
}

func (s *authService) UserAdd(ctx context.Context, r *pb.AuthUserAddRequest) (*pb.AuthUserAddResponse, error) {
	header, err := s.change(ctx, &pb.InternalRaftRequest{AuthUserAdd: r})
	return &pb.AuthUserAddResponse{Header: header}, err
}

func (s *authService) UserDelete(ctx context.Context, r *pb.AuthUserDeleteRequest) (*pb.AuthUserDeleteResponse, error) {
	header, err := s.change(ctx, &pb.InternalRaftRequest{AuthUserDelete: r})
	return &pb.AuthUserDeleteResponse{Header: header}, err
}

func (s *authService) UserChangePassword(ctx context.Context, r *pb.AuthUserChangePasswordRequest) (*pb.AuthUserChangePasswordResponse, error) {
	header, err := s.change(ctx, &pb.InternalRaftRequest{AuthUserChangePassword: r})
	return &pb.AuthUserChangePasswordResponse{Header: header}, err
}

func (s *authService) UserGrantRole(ctx context.Context, r *pb.AuthUserGrantRoleRequest) (*pb.AuthUserGrantRoleResponse, error) {
	header, err := s.change(ctx, &pb.InternalRaftRequest{AuthUserGrantRole: r})
	return &pb.AuthUserGrantRoleResponse{Header: header}, err
}

func (s *authService) UserRevokeRole(ctx context.Context, r *pb.AuthUserRevokeRoleRequest) (*pb.AuthUserRevokeRoleResponse, error) {
	header, err := s.change(ctx, &pb.InternalRaftRequest{AuthUserRevokeRole: r})
	return &pb.AuthUserRevokeRoleResponse{Header: header}, err
}

func (s *authService) RoleAdd(ctx context.Context, r *pb.AuthRoleAddRequest) (*pb.AuthRoleAddResponse, error) {
	header, err := s.change(ctx, &pb.InternalRaftRequest{AuthRoleAdd: r})
	return &pb.AuthRoleAddResponse{Header: header}, err
}

func (s *authService) RoleDelete(ctx context.Context, r *pb.AuthRoleDeleteRequest) (*pb.AuthRoleDeleteResponse, error) {
	header, err := s.change(ctx, &pb.InternalRaftRequest{AuthRoleDelete: r})
	return &pb.AuthRoleDeleteResponse{Header: header}, err
}

func (s *authService) RoleGrantPermission(ctx context.Context, r *pb.AuthRoleGrantPermissionRequest) (*pb.AuthRoleGrantPermissionResponse, error) {
	header, err := s.change(ctx, &pb.InternalRaftRequest{AuthRoleGrantPermission: r})
	return &pb.AuthRoleGrantPermissionResponse{Header: header}, err
}

func (s *authService) RoleRevokePermission(ctx context.Context, r *pb.AuthRoleRevokePermissionRequest) (*pb.AuthRoleRevokePermissionResponse, error) {
	header, err := s.change(ctx, &pb.InternalRaftRequest{AuthRoleRevokePermission: r})
	return &pb.AuthRoleRevokePermissionResponse{Header: header}, err
}
