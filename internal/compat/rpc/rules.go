package rpc

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/hmetcd/hmetcd/internal/compat/coordination/electionpb"
	"github.com/hmetcd/hmetcd/internal/compat/coordination/lockpb"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/multiregion/pause"
)

// need returns an error unless the caller's rights are enough for a call. It applies only while
// auth is on.
type need = func(auth.Rights) error

// rule says who may call a method, and whether a learner or a paused member serves it.
type rule struct {
	// need is nil if the method does not look at the caller at all.
	need need
	// learner says that a learner serves the method too.
	learner bool
	// paused is the error with which a paused member refuses the call, or nil if it serves it.
	// lookUp fills it in.
	paused error
}

var (
	forAnyone = rule{}
	// forEachRequest lets anyone open a stream. The member checks each request on it.
	forEachRequest = rule{}
	// forUsers requires a known user. The member then checks the keys, users or roles that the
	// request names.
	forUsers = rule{need: auth.Rights.Known}
	forRoot  = rule{need: auth.Rights.Root}
	// forNobody is the rule of a method that is not in the table.
	forNobody = rule{need: auth.Rights.Nobody}
)

func (r rule) alsoOnLearners() rule { return rule{need: r.need, learner: true} }

// ruleTable gives the rule of each method, by gRPC's full name for it.
type ruleTable map[string]rule

// etcdRules covers etcd's own services.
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

// lookUp returns the rule of one call. request is nil for a streaming call. Two methods' rules
// depend on it: a learner serves a serializable Range, and any user may list the alarms.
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

var errPaused = toStatus(pause.ErrPaused)

// pausedRefusal returns a paused member's answer to a method, or nil if it serves it. The answer
// must make clientv3 try another member. clientv3 does that after any Unavailable for streams and
// for the reads named here, so those are told the true cause. The others get errTryElsewhere.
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
