package differential

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// mostPermissions is as many as etcd keeps in the order of their grants when their keys are equal.
const mostPermissions = 12

func (r *authRun) user() string {
	if r.percent(12) {
		return oneOf(r.run, "", "nobody")
	}
	return oneOf(r.run, "root", "ann", "ann", "bob", "bob", "zoë")
}

func (r *authRun) role() string {
	if r.percent(10) {
		return oneOf(r.run, "", "root")
	}
	return oneOf(r.run, "north", "south", "west")
}

// bound draws from so few keys that ranges often meet, nest and just miss each other.
func (r *authRun) bound() []byte {
	return []byte(oneOf(r.run, "\x00", "a", "a\x00", "b", "b\x00", "b/", "c", "c\x00", "d", "e", "\xff"))
}

func (r *authRun) bounds() (key, end []byte) {
	switch key, end = r.bound(), r.bound(); {
	case r.percent(30):
		return key, nil
	case r.percent(10):
		return key, []byte{0}
	case string(end) < string(key):
		return end, key
	default:
		return key, end
	}
}

func (r *authRun) switchAuth(c caller, on bool) {
	if !on {
		r.enabled = r.call(c, pb.Auth_AuthDisable_FullMethodName, &pb.AuthDisableRequest{}, false, nil) == nil && r.enabled
		return
	}
	if !r.enabled && r.percent(70) {
		r.addUser(c, "root")
		r.call(c, pb.Auth_UserGrantRole_FullMethodName, &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"}, false, nil)
	}
	r.enabled = r.call(c, pb.Auth_AuthEnable_FullMethodName, &pb.AuthEnableRequest{}, false, nil) != nil || r.enabled
}

func (r *authRun) stepManage(c caller) {
	change := func(method string, request proto.Message) { r.call(c, method, request, false, nil) }
	switch n := r.random.IntN(100); {
	case n < 12:
		r.addUser(c, r.user())
	case n < 17:
		change(pb.Auth_UserDelete_FullMethodName, &pb.AuthUserDeleteRequest{Name: r.user()})
	case n < 24:
		r.changePassword(c, r.user())
	case n < 42:
		change(pb.Auth_UserGrantRole_FullMethodName, &pb.AuthUserGrantRoleRequest{User: r.user(), Role: r.role()})
	case n < 51:
		change(pb.Auth_UserRevokeRole_FullMethodName, &pb.AuthUserRevokeRoleRequest{Name: r.user(), Role: r.role()})
	case n < 60:
		change(pb.Auth_RoleAdd_FullMethodName, &pb.AuthRoleAddRequest{Name: r.role()})
	case n < 63:
		change(pb.Auth_RoleDelete_FullMethodName, &pb.AuthRoleDeleteRequest{Role: r.role()})
	default:
		r.changePermission(c, r.role())
	}
}

func (r *authRun) password() string {
	if r.percent(5) {
		return strings.Repeat("p", oneOf(r.run, 72, 73))
	}
	return fmt.Sprint("secret ", r.random.IntN(3))
}

// addUser and changePassword always leave root a way in.
func (r *authRun) addUser(c caller, name string) {
	if name == "nobody" { // who never exists
		name = ""
	}
	request := &pb.AuthUserAddRequest{Name: name, Password: r.password()}
	if r.percent(30) {
		request.Options = &authpb.UserAddOptions{NoPassword: name != "root" && r.percent(30)}
	}
	if len(request.Password) > 72 {
		c = r.login("root", r.passwords["root"]) // etcd would tell anyone that it is too long.
	}
	if r.call(c, pb.Auth_UserAdd_FullMethodName, request, false, nil) != nil {
		r.passwords[name] = request.Password
	}
}

func (r *authRun) changePassword(c caller, name string) {
	password := r.password()
	request := &pb.AuthUserChangePasswordRequest{Name: name, Password: password}
	switch {
	case len(password) > 72:
		c = r.login("root", r.passwords["root"])
	case r.percent(20):
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		harness.Check(r.t, "hashing a password", err)
		request.Password, request.HashedPassword = "", base64.StdEncoding.EncodeToString(hash)
	case name != "root" && r.percent(10):
		request.Password, request.HashedPassword = "", oneOf(r.run, "", "not base64")
	}
	if r.call(c, pb.Auth_UserChangePassword_FullMethodName, request, false, nil) != nil {
		r.passwords[name] = password
	}
}

func (r *authRun) changePermission(c caller, role string) {
	found, _ := r.call(c, pb.Auth_RoleGet_FullMethodName, &pb.AuthRoleGetRequest{Role: role}, false, nil).(*pb.AuthRoleGetResponse)
	p := &authpb.Permission{PermType: oneOf[authpb.Permission_Type](r.run, 0, 1, 2, 2, 2, 7)}
	p.Key, p.RangeEnd = r.bounds()
	granted := found.GetPerm()
	if len(granted) > 0 && r.percent(25) {
		old := oneOf(r.run, granted...)
		p.Key, p.RangeEnd = old.Key, old.RangeEnd
	}
	if len(granted) >= mostPermissions || r.percent(20) {
		r.call(c, pb.Auth_RoleRevokePermission_FullMethodName, &pb.AuthRoleRevokePermissionRequest{Role: role, Key: p.Key, RangeEnd: p.RangeEnd}, false, nil)
		return
	}
	if r.percent(4) {
		p = oneOf(r.run, nil, &authpb.Permission{RangeEnd: []byte{0}}, &authpb.Permission{Key: []byte("b"), RangeEnd: []byte("a")})
	}
	r.call(c, pb.Auth_RoleGrantPermission_FullMethodName, &pb.AuthRoleGrantPermissionRequest{Name: role, Perm: p}, false, nil)
}

func (r *authRun) lease() int64 { return 1 + r.random.Int64N(3) }

func (r *authRun) get() *pb.RangeRequest {
	key, end := r.bounds()
	return &pb.RangeRequest{Key: key, RangeEnd: end}
}

func (r *authRun) put() *pb.PutRequest {
	request := &pb.PutRequest{Key: r.bound(), Value: r.randomBytes(2), PrevKv: r.percent(30)}
	if r.percent(50) {
		request.Lease = r.lease()
	}
	return request
}

func (r *authRun) delete() *pb.DeleteRangeRequest {
	key, end := r.bounds()
	return &pb.DeleteRangeRequest{Key: key, RangeEnd: end, PrevKv: r.percent(30)}
}

// txn has one write at most in each arm, so that none is a duplicate.
func (r *authRun) txn(depth int) *pb.TxnRequest {
	txn := &pb.TxnRequest{Success: r.arm(depth)}
	if r.percent(40) {
		key, end := r.bounds()
		txn.Compare = []*pb.Compare{{Key: key, RangeEnd: end, Result: pb.Compare_GREATER, Target: pb.Compare_VERSION}}
	}
	if r.percent(40) {
		txn.Failure = r.arm(depth)
	}
	return txn
}

func (r *authRun) arm(depth int) []*pb.RequestOp {
	op := &pb.RequestOp{}
	switch n := r.random.IntN(100); {
	case n < 25 && depth < 3:
		op.Request = &pb.RequestOp_RequestTxn{RequestTxn: r.txn(depth + 1)}
	case n < 55:
		op.Request = &pb.RequestOp_RequestRange{RequestRange: r.get()}
	case n < 90:
		op.Request = &pb.RequestOp_RequestPut{RequestPut: r.put()}
	default:
		op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: r.delete()}
	}
	return []*pb.RequestOp{op}
}

func (r *authRun) stepUse(c caller) {
	send := func(method string, request proto.Message) { r.call(c, method, request, false, nil) }
	switch n := r.random.IntN(100); {
	case n < 15:
		request := r.get()
		request.Serializable = r.percent(30)
		r.call(c, pb.KV_Range_FullMethodName, request, request.Serializable, nil)
	case n < 35:
		send(pb.KV_Put_FullMethodName, r.put())
	case n < 39:
		send(pb.KV_DeleteRange_FullMethodName, r.delete())
	case n < 54:
		send(pb.KV_Txn_FullMethodName, r.txn(0))
	case n < 61:
		r.watch(c)
	case n < 63:
		r.rangeStream(c)
	case n < 84:
		r.useLease(c)
	case n < 87:
		// An anonymous caller who asks for the nameless user is told that there is none.
		send(pb.Auth_UserGet_FullMethodName, &pb.AuthUserGetRequest{Name: cmp.Or(r.user(), "nobody")})
	case n < 90:
		send(pb.Auth_RoleGet_FullMethodName, &pb.AuthRoleGetRequest{Role: r.role()})
	case n < 92:
		send(pb.Auth_UserList_FullMethodName, &pb.AuthUserListRequest{})
	case n < 94:
		send(pb.Auth_RoleList_FullMethodName, &pb.AuthRoleListRequest{})
	case n < 96:
		send(pb.Auth_AuthStatus_FullMethodName, &pb.AuthStatusRequest{})
	default:
		r.operate(c)
	}
}

// fillLease gives a lease a key, which others may have no right to.
func (r *authRun) fillLease(c caller) {
	id := r.lease()
	r.call(c, pb.Lease_LeaseGrant_FullMethodName, &pb.LeaseGrantRequest{ID: id, TTL: longTTL}, false, nil)
	r.call(c, pb.KV_Put_FullMethodName, &pb.PutRequest{Key: r.bound(), Lease: id}, false, nil)
}

func (r *authRun) useLease(c caller) {
	switch n := r.random.IntN(100); {
	case n < 30:
		r.call(c, pb.Lease_LeaseGrant_FullMethodName, &pb.LeaseGrantRequest{ID: r.lease(), TTL: longTTL}, false, nil)
	case n < 47:
		r.call(c, pb.Lease_LeaseRevoke_FullMethodName, &pb.LeaseRevokeRequest{ID: r.lease()}, false, nil)
	case n < 72:
		r.call(c, pb.Lease_LeaseTimeToLive_FullMethodName, &pb.LeaseTimeToLiveRequest{ID: r.lease(), Keys: r.percent(70)}, false, func(answer response) {
			lease := answer.(*pb.LeaseTimeToLiveResponse)
			lease.TTL = min(lease.TTL, 1)
			slices.SortFunc(lease.Keys, slices.Compare)
		})
	case n < 84:
		r.call(c, pb.Lease_LeaseLeases_FullMethodName, &pb.LeaseLeasesRequest{}, false, func(answer response) {
			slices.SortFunc(answer.(*pb.LeaseLeasesResponse).Leases, func(a, b *pb.LeaseStatus) int { return cmp.Compare(a.ID, b.ID) })
		})
	default:
		request := &pb.LeaseKeepAliveRequest{ID: r.lease()}
		r.as(c, "LeaseKeepAlive", request, false, func(ctx context.Context, s server) (response, error) {
			stream, err := s.LeaseKeepAlive(ctx)
			if err = cmp.Or(err, stream.Send(request)); err != nil {
				return nil, err
			}
			return stream.Recv()
		})
	}
}

func (r *authRun) watch(c caller) {
	key, end := r.bounds()
	request := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: key, RangeEnd: end}}}
	r.as(c, "Watch", request, true, func(ctx context.Context, s server) (response, error) {
		stream, err := s.Watch(ctx)
		if err = cmp.Or(err, stream.Send(request)); err != nil {
			return nil, err
		}
		created, err := stream.Recv()
		if err != nil {
			return nil, fmt.Errorf("the stream ended: %w", err)
		}
		if created.Canceled {
			if _, text, found := strings.Cut(created.CancelReason, "desc = "); found {
				r.outcomes.note("Watch: " + text)
			}
			return nil, fmt.Errorf("watch %d, created %v: %s", created.WatchId, created.Created, created.CancelReason)
		}
		return created, nil
	})
}

func (r *authRun) rangeStream(c caller) {
	request := r.get()
	request.CountOnly = true
	r.as(c, "RangeStream", request, false, func(ctx context.Context, s server) (response, error) {
		stream, err := s.RangeStream(ctx, request)
		if err != nil {
			return nil, err
		}
		chunk, err := stream.Recv()
		return chunk.GetRangeResponse(), err
	})
}

// operate calls on the cluster in ways that change nothing. Only who is refused, and how, can be compared.
func (r *authRun) operate(c caller) {
	blank := func(answer response) {
		header := answer.GetHeader()
		proto.Reset(answer)
		header.Revision = 0
		m := answer.ProtoReflect()
		proto.Merge(m.Mutable(m.Descriptor().Fields().ByName("header")).Message().Interface(), header)
	}
	switch r.random.IntN(7) {
	case 0:
		r.call(c, pb.Cluster_MemberList_FullMethodName, &pb.MemberListRequest{}, true, blank)
	case 1:
		r.call(c, pb.Cluster_MemberRemove_FullMethodName, &pb.MemberRemoveRequest{ID: 1}, true, nil)
	case 2:
		r.call(c, pb.Maintenance_Status_FullMethodName, &pb.StatusRequest{}, true, blank)
	case 3:
		r.call(c, pb.Maintenance_Alarm_FullMethodName, &pb.AlarmRequest{Action: pb.AlarmRequest_GET}, true, nil)
	case 4:
		r.call(c, pb.Maintenance_Alarm_FullMethodName, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, Alarm: pb.AlarmType_NOSPACE}, false, nil)
	case 5:
		r.call(c, pb.Maintenance_HashKV_FullMethodName, &pb.HashKVRequest{}, true, blank)
	default:
		r.call(c, pb.KV_Compact_FullMethodName, &pb.CompactionRequest{Revision: 1 << 60}, false, nil)
	}
}
