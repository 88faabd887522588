package auth

import (
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Rights is what one caller may do at one moment. Each exported method returns nil if it
// allows the caller, and otherwise the reason why not.
type Rights struct {
	// unlimited is set for the server itself, and for anyone while auth is off.
	unlimited bool
	// unidentified is set if the caller has presented no credentials or an invalid token, and says which.
	unidentified error
	caller       Caller
	// user is nil if the caller names no user that exists.
	user   *user
	store  *Store
	leases *lease.Table
}

// Rights returns what a caller may do. leases must be of the same moment as the store.
func (s *Store) Rights(c Caller, leases *lease.Table) Rights {
	if !s.Enabled() || c.proof == proofServer {
		return Rights{unlimited: true}
	}
	r := Rights{caller: c, user: s.users.get(c.user), store: s, leases: leases}
	switch {
	case c.proof == proofNone:
		r.unidentified = ErrNoUser
	case c.proof == proofBadToken, c.proof == proofSimpleToken && !s.samePassword(r.user, c.revision):
		r.unidentified = ErrInvalidToken
	}
	return r
}

// samePassword reports whether a password that was right at a revision still lets the user in.
func (s *Store) samePassword(u *user, checked Revision) bool {
	return u != nil && checked >= max(u.passwordSet, s.disabledAt)
}

// Known allows a caller with a valid token or certificate, even one that names no user.
func (r Rights) Known() error { return r.unidentified }

// Nobody allows no client while auth is on.
func (r Rights) Nobody() error {
	if r.unlimited {
		return nil
	}
	return ErrPermissionDenied
}

// Anyone allows a caller with no credentials too, but not one with a bad token.
func (r Rights) Anyone() error {
	if r.caller.proof == proofNone {
		return nil
	}
	return r.unidentified
}

// Root allows a user with the role root. As in etcd, a signed token need not be of the latest revision.
func (r Rights) Root() error {
	switch {
	case r.unlimited || r.unidentified != nil:
		return r.unidentified
	case r.caller.user == "":
		return ErrNoUser
	case r.user == nil:
		return ErrUserNotFound
	case !r.user.has(root):
		return ErrPermissionDenied
	}
	return nil
}

// SeeUser allows root, and the user in question.
func (r Rights) SeeUser(name string) error {
	if r.unidentified == nil && name == r.caller.user {
		return nil
	}
	return r.Root()
}

// SeeRole allows root, and the users that have the role.
func (r Rights) SeeRole(name string) error {
	if r.unidentified == nil && r.user != nil && r.user.has(name) {
		return nil
	}
	return r.Root()
}

// Read allows a caller that may read every key of a range.
func (r Rights) Read(key, rangeEnd []byte) error { return r.checkRange(read, key, rangeEnd) }

// ReadLease allows a caller that may read every key of a lease.
func (r Rights) ReadLease(id mvcc.LeaseID) error { return r.checkLease(read, id) }

// ReadAllLeases is ReadLease for every lease.
func (r Rights) ReadAllLeases() error {
	if r.unidentified != nil || r.Root() == nil {
		return r.unidentified
	}
	for l := range r.leases.All() {
		if err := r.ReadLease(l.ID); err != nil {
			return err
		}
	}
	return nil
}

// Request checks a request that goes through the log. Any kind that is not listed here needs the role root.
func (r Rights) Request(body proto.Message) error {
	if r.unlimited || r.unidentified != nil {
		return r.unidentified
	}
	switch req := body.(type) {
	case *pb.TxnRequest:
		return r.txn(req)
	case *pb.LeaseGrantRequest:
		return nil
	case *pb.LeaseRevokeRequest:
		return r.checkLease(write, mvcc.LeaseID(req.ID))
	case *pb.LeaseKeepAliveRequest:
		return r.checkLease(write, mvcc.LeaseID(req.ID))
	default:
		return r.Root()
	}
}

// txn checks the compares and both branches, whichever is going to be taken.
func (r Rights) txn(txn *pb.TxnRequest) error {
	for _, c := range txn.Compare {
		if err := r.Read(c.Key, c.RangeEnd); err != nil {
			return err
		}
	}
	for _, ops := range [][]*pb.RequestOp{txn.Success, txn.Failure} {
		for _, op := range ops {
			if err := r.operation(op); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r Rights) operation(op *pb.RequestOp) error {
	switch get, put, del := op.GetRequestRange(), op.GetRequestPut(), op.GetRequestDeleteRange(); {
	case get != nil:
		return r.Read(get.Key, get.RangeEnd)
	case put != nil:
		if err := r.change(put.Key, nil, put.PrevKv); err != nil || put.Lease == 0 {
			return err
		}
		// Only a caller that could revoke a lease may add to it.
		return r.checkLease(write, mvcc.LeaseID(put.Lease))
	case del != nil:
		return r.change(del.Key, del.RangeEnd, del.PrevKv)
	case op.GetRequestTxn() != nil:
		return r.txn(op.GetRequestTxn())
	}
	return nil
}

// change checks a put or a delete. One that returns the previous values also needs to read them.
func (r Rights) change(key, rangeEnd []byte, returnsOld bool) error {
	if err := r.checkRange(write, key, rangeEnd); err != nil || !returnsOld {
		return err
	}
	return r.Read(key, rangeEnd)
}

// checkRange allows a range that the user's roles cover between them. For an empty range they
// must cover its start.
func (r Rights) checkRange(access authpb.Permission_Type, key, rangeEnd []byte) error {
	for {
		end, err := r.allowedUntil(access, key)
		if err != nil || len(rangeEnd) == 0 || reaches(end, mvcc.SpanOf(key, rangeEnd).End) {
			return err
		}
		key = end
	}
}

// checkLease allows a caller with access to every key of a lease. It skips the keys that each
// permission covers, so its cost depends on the number of permissions and not of keys.
func (r Rights) checkLease(access authpb.Permission_Type, id mvcc.LeaseID) error {
	if r.unidentified != nil || r.Root() == nil {
		return r.unidentified
	}
	key, found := r.leases.KeyFrom(id, nil)
	for found {
		end, err := r.allowedUntil(access, key)
		if err != nil || len(end) == 0 {
			return err
		}
		key, found = r.leases.KeyFrom(id, end)
	}
	return nil
}

// allowedUntil checks the access to key, and returns an end such that every key in [key, end)
// is allowed too. An empty end means no upper bound.
func (r Rights) allowedUntil(access authpb.Permission_Type, key []byte) (end []byte, err error) {
	switch signed := r.caller.proof == proofSignedToken; {
	case r.unlimited || r.unidentified != nil:
		return nil, r.unidentified
	case signed && r.caller.revision == 0:
		return nil, ErrNoUser
	case signed && r.caller.revision < r.store.revision:
		return nil, ErrOldToken
	case r.user == nil:
		return nil, ErrPermissionDenied
	case r.user.has(root):
		return nil, nil
	}
	for _, name := range r.user.roles {
		if role := r.store.roles.get(name); role != nil {
			allowed := role.read
			if access == write {
				allowed = role.write
			}
			if span, found := allowed.containing(key); found {
				return span.End, nil
			}
		}
	}
	return nil, ErrPermissionDenied
}
