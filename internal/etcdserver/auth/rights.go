package auth

import (
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Rights is what one caller may do at one moment. Each method returns nil, or why not.
type Rights struct {
	// unlimited is set for the server itself, and for anyone while auth is off.
	unlimited bool
	// unknown is why the caller is not known, if it is not.
	unknown error
	caller  Caller
	user    *user // nil if the caller names none that exists
	store   *Store
	leases  *lease.Table
}

// Rights judges a caller. leases are those of the same moment as the store.
func (s *Store) Rights(c Caller, leases *lease.Table) Rights {
	if !s.Enabled() || c.proof == proofServer {
		return Rights{unlimited: true}
	}
	r := Rights{caller: c, user: s.users.get(c.user), store: s, leases: leases}
	switch {
	case c.proof == proofNone:
		r.unknown = ErrNoUser
	case c.proof == proofBadToken, c.proof == proofSimpleToken && !s.samePassword(r.user, c.revision):
		r.unknown = ErrInvalidToken
	}
	return r
}

// samePassword reports whether a password that was right at a revision still lets the user in.
func (s *Store) samePassword(u *user, checked Revision) bool {
	return u != nil && checked >= max(u.since, s.disabled)
}

// Known allows a caller with a valid token or certificate, even one that names no user.
func (r Rights) Known() error { return r.unknown }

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
	return r.unknown
}

// Root allows a user with the role root. As in etcd, a signed token need not be of the latest revision.
func (r Rights) Root() error {
	switch {
	case r.unlimited || r.unknown != nil:
		return r.unknown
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
	if r.unknown == nil && name == r.caller.user {
		return nil
	}
	return r.Root()
}

// SeeRole allows root, and the users that have the role.
func (r Rights) SeeRole(name string) error {
	if r.unknown == nil && r.user != nil && r.user.has(name) {
		return nil
	}
	return r.Root()
}

// Read allows a caller that may read every key of a range.
func (r Rights) Read(key, rangeEnd []byte) error { return r.useRange(read, key, rangeEnd) }

// ReadLease allows a caller that may read every key of a lease.
func (r Rights) ReadLease(id mvcc.LeaseID) error { return r.useLease(read, id) }

// ReadAllLeases is ReadLease for every lease.
func (r Rights) ReadAllLeases() error {
	if r.unknown != nil || r.Root() == nil {
		return r.unknown
	}
	for l := range r.leases.All() {
		if err := r.ReadLease(l.ID); err != nil {
			return err
		}
	}
	return nil
}

// Request judges anything that goes through the log. What it does not know is for root.
func (r Rights) Request(body proto.Message) error {
	if r.unlimited || r.unknown != nil {
		return r.unknown
	}
	switch req := body.(type) {
	case *pb.TxnRequest:
		return r.txn(req)
	case *pb.LeaseGrantRequest:
		return nil
	case *pb.LeaseRevokeRequest:
		return r.useLease(write, mvcc.LeaseID(req.ID))
	case *pb.LeaseKeepAliveRequest:
		return r.useLease(write, mvcc.LeaseID(req.ID))
	default:
		return r.Root()
	}
}

// txn judges every branch, taken or not.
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
		return r.useLease(write, mvcc.LeaseID(put.Lease))
	case del != nil:
		return r.change(del.Key, del.RangeEnd, del.PrevKv)
	case op.GetRequestTxn() != nil:
		return r.txn(op.GetRequestTxn())
	}
	return nil
}

func (r Rights) change(key, rangeEnd []byte, returnsOld bool) error {
	if err := r.useRange(write, key, rangeEnd); err != nil || !returnsOld {
		return err
	}
	return r.Read(key, rangeEnd)
}

// useRange allows a range that the user's roles cover between them. One with no keys needs its start.
func (r Rights) useRange(use authpb.Permission_Type, key, rangeEnd []byte) error {
	for {
		end, err := r.extent(use, key)
		if err != nil || len(rangeEnd) == 0 || reaches(end, mvcc.SpanOf(key, rangeEnd).End) {
			return err
		}
		key = end
	}
}

// useLease skips from permission to permission, so a lease's many keys cost no more than its few.
func (r Rights) useLease(use authpb.Permission_Type, id mvcc.LeaseID) error {
	if r.unknown != nil || r.Root() == nil {
		return r.unknown
	}
	key, found := r.leases.KeyFrom(id, nil)
	for found {
		end, err := r.extent(use, key)
		if err != nil || len(end) == 0 {
			return err
		}
		key, found = r.leases.KeyFrom(id, end)
	}
	return nil
}

// extent returns a bound above key, or none, up to which the caller may use every key from key on.
func (r Rights) extent(use authpb.Permission_Type, key []byte) (end []byte, err error) {
	switch signed := r.caller.proof == proofSignedToken; {
	case r.unlimited || r.unknown != nil:
		return nil, r.unknown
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
			if use == write {
				allowed = role.write
			}
			if span, found := allowed.around(key); found {
				return span.End, nil
			}
		}
	}
	return nil, ErrPermissionDenied
}
