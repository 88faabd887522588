package auth

import (
	"bytes"
	"encoding/base64"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// maxNameBytes limits the names of users and roles. They are keys in a snapshot file, which
// can hold no longer key, so a single longer name would make every backup fail.
const maxNameBytes = 32 << 10

// Decide returns the change that a request makes to the store, or why it is refused. The
// Change is meaningless if there is an error. The request must have one of its Auth fields
// set, and its password already hashed.
func (s *Store) Decide(req *pb.InternalRaftRequest) (Change, error) {
	d := &decision{store: s.orNew()}
	d.header = d.store.header
	d.revision++
	var err error
	switch {
	case req.AuthEnable != nil:
		err = d.enable()
	case req.AuthDisable != nil:
		d.disable()
	case req.AuthUserAdd != nil:
		err = d.addUser(req.AuthUserAdd)
	case req.AuthUserDelete != nil:
		err = d.deleteUser(req.AuthUserDelete.Name)
	case req.AuthUserChangePassword != nil:
		err = d.changePassword(req.AuthUserChangePassword)
	case req.AuthUserGrantRole != nil:
		err = d.grantRole(req.AuthUserGrantRole.User, req.AuthUserGrantRole.Role)
	case req.AuthUserRevokeRole != nil:
		err = d.revokeRole(req.AuthUserRevokeRole.Name, req.AuthUserRevokeRole.Role)
	case req.AuthRoleAdd != nil:
		err = d.addRole(req.AuthRoleAdd.Name)
	case req.AuthRoleDelete != nil:
		err = d.deleteRole(req.AuthRoleDelete.Role)
	case req.AuthRoleGrantPermission != nil:
		err = d.grantPermission(req.AuthRoleGrantPermission.Name, req.AuthRoleGrantPermission.Perm)
	case req.AuthRoleRevokePermission != nil:
		err = d.revokePermission(req.AuthRoleRevokePermission)
	default:
		err = ErrInvalidChange
	}
	return d.Change, err
}

// decision is a Change that is being built. It has the store's next revision, unless keepRevision is called.
type decision struct {
	Change
	store *Store
}

func (d *decision) keepRevision() { d.revision = d.store.revision }

func (d *decision) enable() error {
	d.enabled = true
	d.keepRevision()
	switch u := d.store.users.get(root); {
	case u == nil:
		return ErrNoRootUser
	case !u.has(root):
		return ErrNoRootRole
	}
	return nil
}

func (d *decision) disable() {
	if d.enabled {
		d.enabled, d.disabledAt = false, d.revision
	} else {
		d.keepRevision()
	}
}

func (d *decision) addUser(req *pb.AuthUserAddRequest) error {
	switch {
	case req.Name == "":
		return ErrNoUser
	case len(req.Name) > maxNameBytes:
		return ErrInvalidChange
	case d.store.users.get(req.Name) != nil:
		return ErrUserExists
	}
	return d.setPassword(user{name: req.Name, noPassword: req.Options.GetNoPassword()}, req.HashedPassword)
}

func (d *decision) changePassword(req *pb.AuthUserChangePasswordRequest) error {
	u := d.store.users.get(req.Name)
	if u == nil {
		return ErrUserNotFound
	}
	return d.setPassword(*u, req.HashedPassword)
}

func (d *decision) setPassword(u user, hash string) (err error) {
	if !u.noPassword {
		if u.hash, err = base64.StdEncoding.DecodeString(hash); err != nil {
			return ErrNoPassword
		}
	}
	u.passwordSet = d.revision
	d.users = append(d.users, &u)
	return nil
}

func (d *decision) deleteUser(name string) error {
	switch {
	case d.enabled && name == root:
		return ErrInvalidChange
	case d.store.users.get(name) == nil:
		return ErrUserNotFound
	}
	d.removedUsers = []string{name}
	return nil
}

// grantRole grants a role that exists. The role root can be granted even if nobody has added it.
func (d *decision) grantRole(name, role string) error {
	switch u := d.store.users.get(name); {
	case u == nil:
		return ErrUserNotFound
	case role != root && d.store.roles.get(role) == nil:
		return ErrRoleNotFound
	case u.has(role):
		d.keepRevision()
	default:
		granted := *u
		granted.roles = append(slices.Clone(u.roles), role)
		slices.Sort(granted.roles)
		d.users = append(d.users, &granted)
	}
	return nil
}

func (d *decision) revokeRole(name, role string) error {
	switch u := d.store.users.get(name); {
	case d.enabled && name == root && role == root:
		return ErrInvalidChange
	case u == nil:
		return ErrUserNotFound
	case !u.has(role):
		return ErrRoleNotGranted
	default:
		d.takeRole(*u, role)
		return nil
	}
}

func (d *decision) takeRole(u user, role string) {
	u.roles = slices.DeleteFunc(slices.Clone(u.roles), func(r string) bool { return r == role })
	d.users = append(d.users, &u)
}

func (d *decision) addRole(name string) error {
	switch {
	case name == "":
		return ErrNoRole
	case len(name) > maxNameBytes:
		return ErrInvalidChange
	case d.store.roles.get(name) != nil:
		return ErrRoleExists
	}
	d.roles = []*role{newRole(name, nil)}
	return nil
}

func (d *decision) deleteRole(name string) error {
	switch {
	case d.enabled && name == root:
		return ErrInvalidChange
	case d.store.roles.get(name) == nil:
		return ErrRoleNotFound
	}
	d.removedRoles = []string{name}
	for _, u := range d.store.users {
		if u.has(name) {
			d.takeRole(*u, name)
		}
	}
	return nil
}

func (d *decision) grantPermission(name string, p *authpb.Permission) error {
	r := d.store.roles.get(name)
	switch {
	case p == nil:
		return ErrNoPermission
	case len(p.Key) == 0 || mvcc.SpanOf(p.Key, p.RangeEnd).Empty():
		return ErrInvalidChange
	case r == nil:
		return ErrRoleNotFound
	}
	// As in etcd, only the first permission with the same key can be replaced.
	permissions := slices.Clone(r.permissions)
	if i, found := slices.BinarySearchFunc(permissions, p, byKey); found && bytes.Equal(permissions[i].RangeEnd, p.RangeEnd) {
		permissions[i] = p
	} else {
		permissions = append(permissions, p)
		slices.SortStableFunc(permissions, byKey)
	}
	d.roles = []*role{newRole(name, permissions)}
	return nil
}

func byKey(a, b *authpb.Permission) int { return bytes.Compare(a.Key, b.Key) }

func (d *decision) revokePermission(req *pb.AuthRoleRevokePermissionRequest) error {
	r := d.store.roles.get(req.Role)
	if r == nil {
		return ErrRoleNotFound
	}
	kept := slices.DeleteFunc(slices.Clone(r.permissions), func(p *authpb.Permission) bool {
		return bytes.Equal(p.Key, req.Key) && bytes.Equal(p.RangeEnd, req.RangeEnd)
	})
	if len(kept) == len(r.permissions) {
		return ErrPermissionNotGranted
	}
	d.roles = []*role{newRole(r.name, kept)}
	return nil
}
