package rpc

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/hmetcd/hmetcd/internal/compat/coordination/electionpb"
	"github.com/hmetcd/hmetcd/internal/compat/coordination/lockpb"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/multiregion"
)

// need is what a call asks of its caller while auth is on.
type need = func(auth.Rights) error

// rule says who may call a method, and whether a learner or a paused member serves it.
type rule struct {
	need    need // nil admits anyone
	learner bool
	// paused is the refusal of a member that has paused for lack of space, or nil if that serves the call.
	paused error
}

var (
	forAnyone = rule{}
	// forEachRequest opens a stream to anyone. The member judges each request on it.
	forEachRequest = rule{}
	// forUsers leaves it to the member to judge the keys, users or roles that a request names.
	forUsers = rule{need: auth.Rights.Known}
	forRoot  = rule{need: auth.Rights.Root}
	// forNobody is the rule of a method that has none.
	forNobody = rule{need: auth.Rights.Nobody}
)

func (r rule) alsoOnLearners() rule { return rule{need: r.need, learner: true} }

type ruleTable map[string]rule

var etcdRules = ruleTable{
	pb.KV_Range_FullMethodName:       forUsers, // but see lookUp
	pb.KV_RangeStream_FullMethodName: forUsers,
	pb.KV_Put_FullMethodName:         forUsers,
	pb.KV_DeleteRange_FullMethodName: forUsers,
	pb.KV_Txn_FullMethodName:         forUsers,
	pb.KV_Compact_FullMethodName:     forRoot,

	pb.Watch_Watch_FullMethodName: forEachRequest,

	pb.Lease_LeaseGrant_FullMethodName:      forUsers,
	pb.Lease_LeaseRevoke_FullMethodName:     forUsers,
	pb.Lease_LeaseKeepAlive_FullMethodName:  forEachRequest,
	pb.Lease_LeaseTimeToLive_FullMethodName: forUsers,
	pb.Lease_LeaseLeases_FullMethodName:     forUsers,

	pb.Cluster_MemberList_FullMethodName:    forUsers,
	pb.Cluster_MemberAdd_FullMethodName:     forRoot,
	pb.Cluster_MemberRemove_FullMethodName:  forRoot,
	pb.Cluster_MemberUpdate_FullMethodName:  forRoot,
	pb.Cluster_MemberPromote_FullMethodName: forRoot,

	pb.Maintenance_Status_FullMethodName:     forUsers.alsoOnLearners(),
	pb.Maintenance_Alarm_FullMethodName:      forRoot, // but see lookUp
	pb.Maintenance_Defragment_FullMethodName: forRoot,
	pb.Maintenance_Hash_FullMethodName:       forRoot,
	pb.Maintenance_HashKV_FullMethodName:     forRoot,
	pb.Maintenance_Snapshot_FullMethodName:   forRoot.alsoOnLearners(),
	pb.Maintenance_MoveLeader_FullMethodName: forRoot,
	pb.Maintenance_Downgrade_FullMethodName:  forRoot,

	pb.Auth_Authenticate_FullMethodName:         forAnyone,
	pb.Auth_AuthStatus_FullMethodName:           {need: auth.Rights.Anyone},
	pb.Auth_UserGet_FullMethodName:              forUsers,
	pb.Auth_RoleGet_FullMethodName:              forUsers,
	pb.Auth_AuthEnable_FullMethodName:           forRoot,
	pb.Auth_AuthDisable_FullMethodName:          forRoot,
	pb.Auth_UserAdd_FullMethodName:              forRoot,
	pb.Auth_UserList_FullMethodName:             forRoot,
	pb.Auth_UserDelete_FullMethodName:           forRoot,
	pb.Auth_UserChangePassword_FullMethodName:   forRoot,
	pb.Auth_UserGrantRole_FullMethodName:        forRoot,
	pb.Auth_UserRevokeRole_FullMethodName:       forRoot,
	pb.Auth_RoleAdd_FullMethodName:              forRoot,
	pb.Auth_RoleList_FullMethodName:             forRoot,
	pb.Auth_RoleDelete_FullMethodName:           forRoot,
	pb.Auth_RoleGrantPermission_FullMethodName:  forRoot,
	pb.Auth_RoleRevokePermission_FullMethodName: forRoot,

	lockpb.Lock_Lock_FullMethodName:             forUsers,
	lockpb.Lock_Unlock_FullMethodName:           forUsers,
	electionpb.Election_Campaign_FullMethodName: forUsers,
	electionpb.Election_Proclaim_FullMethodName: forUsers,
	electionpb.Election_Leader_FullMethodName:   forUsers,
	electionpb.Election_Observe_FullMethodName:  forUsers,
	electionpb.Election_Resign_FullMethodName:   forUsers,

	healthpb.Health_Check_FullMethodName: forAnyone,
	healthpb.Health_List_FullMethodName:  forAnyone,
	healthpb.Health_Watch_FullMethodName: forAnyone,
}

// ruleFor takes a unary call's request, on which two methods' rules depend, or else nil.
func (t ruleTable) lookUp(method string, request any) rule {
	r, found := t[method]
	if !found {
		return forNobody
	}
	switch request := request.(type) {
	case *pb.RangeRequest:
		r.learner = request.Serializable
	case *pb.AlarmRequest:
		if request.Action == pb.AlarmRequest_GET {
			r = forUsers
		}
	}
	r.paused = pausedRefusal(method, request == nil)
	return r
}

var errPaused = toStatus(multiregion.ErrPaused)

// pausedRefusal names the cause wherever clientv3 then still goes on to another member.
func pausedRefusal(method string, streams bool) error {
	switch method {
	case pb.Maintenance_Status_FullMethodName, pb.Maintenance_Snapshot_FullMethodName, pb.Maintenance_Defragment_FullMethodName:
		return nil
	case pb.KV_Range_FullMethodName, pb.Cluster_MemberList_FullMethodName:
		return errPaused
	}
	if streams {
		return errPaused
	}
	return errTryElsewhere
}
