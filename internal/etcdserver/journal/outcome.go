package journal

import (
	"errors"
	"slices"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// These are the sequencer's refusals, besides those of mvcc and auth.
var (
	ErrLeaseExists      = errors.New("the lease already exists")
	ErrLeaseTTLTooLarge = errors.New("the lease's TTL is too large")
	ErrNoSpace          = errors.New("the storage quota is exhausted")
	ErrCorrupt          = errors.New("the cluster has a corruption alarm")
	ErrTooManyRequests  = errors.New("too many requests are waiting")
	ErrTooLarge         = errors.New("the request changes too much at once")
	ErrRetryTooOld      = errors.New("the request ID is older than the request history, so it is unknown whether it was applied")
	ErrRetryFromFuture  = errors.New("the request ID's creation time is in the future: check the client's clock")
	ErrRetryDiffers     = errors.New("the client and request IDs were first used for a different request")

	ErrMemberNotFound   = errors.New("there is no such member")
	ErrPeerURLExists    = errors.New("another node has that peer URL")
	ErrTooManyLearners  = errors.New("the cluster has as many learners as it may")
	ErrNotLearner       = errors.New("the member is not a learner")
	ErrLearnerNotReady  = errors.New("the learner has not caught up")
	ErrNotEnoughStarted = errors.New("too few of the members have started")
)

// storedErrors lists the errors that an outcome can hold. An error's position is stored,
// so new errors go at the end.
var storedErrors = []error{
	nil,
	mvcc.ErrCompacted, mvcc.ErrFutureRevision, mvcc.ErrKeyNotFound, mvcc.ErrLeaseNotFound,
	ErrLeaseExists, ErrLeaseTTLTooLarge, ErrNoSpace, ErrCorrupt, ErrTooManyRequests, ErrTooLarge,
	ErrRetryTooOld, ErrRetryFromFuture, ErrRetryDiffers,
	ErrMemberNotFound, ErrPeerURLExists, ErrTooManyLearners, ErrNotLearner, ErrLearnerNotReady, ErrNotEnoughStarted,
	auth.ErrNoUser, auth.ErrInvalidToken, auth.ErrOldToken, auth.ErrPermissionDenied, auth.ErrNoPassword,
	auth.ErrNoRootUser, auth.ErrNoRootRole, auth.ErrUserExists, auth.ErrUserNotFound,
	auth.ErrNoRole, auth.ErrRoleExists, auth.ErrRoleNotFound, auth.ErrRoleNotGranted,
	auth.ErrNoPermission, auth.ErrPermissionNotGranted, auth.ErrInvalidChange,
}

// Outcome is what became of a request. Together with the old versions of the keys it is
// enough to build the response, at any member and more than once. The response itself is
// not logged, because it can be as large as the whole key space.
type Outcome struct {
	// Err is nil or one of storedErrors, not wrapped.
	Err error
	// Revision is the cluster's revision just before the request was evaluated.
	Revision mvcc.Revision
	// Changed says that the request made the next revision, or raised or cleared an alarm.
	Changed bool
	// Branches says which way the compares of a Txn went.
	Branches mvcc.Branches
	// Lease and TTL are those of a grant or a renewal. TTL is zero if the lease to be
	// renewed does not exist.
	Lease mvcc.LeaseID
	TTL   int64
	// Member is the ID of the member that the request added.
	Member raftimpl.NodeID
}

func (o *Outcome) encode(w *wire.Writer) {
	failure := slices.Index(storedErrors, o.Err)
	if failure < 0 {
		panic("journal: an outcome cannot hold the error: " + o.Err.Error())
	}
	w.Byte(byte(failure))
	o.Revision.Encode(w)
	w.Bool(o.Changed)
	w.Count(len(o.Branches))
	for _, taken := range o.Branches {
		w.Bool(taken)
	}
	w.Int(int64(o.Lease))
	w.Int(o.TTL)
	w.Uint(uint64(o.Member))
}

func decodeOutcome(r *wire.Reader) (o Outcome) {
	if failure := int(r.Byte()); failure < len(storedErrors) {
		o.Err = storedErrors[failure]
	} else {
		r.Fail()
	}
	o.Revision = mvcc.DecodeRevision(r)
	o.Changed = r.Bool()
	o.Branches = make(mvcc.Branches, r.Count())
	for i := range o.Branches {
		o.Branches[i] = r.Bool()
	}
	o.Lease = mvcc.LeaseID(r.Int())
	o.TTL = r.Int()
	o.Member = raftimpl.NodeID(r.Uint())
	return o
}
