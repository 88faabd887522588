// Package auth holds users, roles and permissions, and the tokens that stand
// for users. It says what a caller may do and what a request would change. It
// knows nothing of gRPC, or of how a change reaches the other members.
package auth

import (
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/authpb"
)

// root is the name of the user that must exist while auth is on, and of the role that may do anything.
const root = "root"

// Revision is etcd's auth revision. It counts the changes to a Store, except that turning auth
// on does not raise it.
type Revision uint64

// Tables is the whole of a Store, as snapshots carry it.
type Tables struct {
	Enabled  bool
	Revision uint64
	Users    []*authpb.User // sorted by name, with their password hashes
	Roles    []*authpb.Role // sorted by name
}

// Store is the users and roles at one moment. It never changes: Apply returns a new Store,
// which shares the rows that the change left alone. So any goroutine may read one without a
// lock. A nil Store is that of a new cluster.
type Store struct {
	header
	users table[*user]
	roles table[*role]
}

// header is what a Store has besides its users and roles.
type header struct {
	enabled  bool
	revision Revision
	// disabledAt is the revision at which auth was last turned off. Simple tokens issued before it are invalid.
	disabledAt Revision
}

type user struct {
	name       string
	hash       []byte
	noPassword bool
	roles      []string // sorted by name
	// passwordSet is the revision at which the password was last set. Simple tokens issued before it are invalid.
	passwordSet Revision
}

func (u *user) key() string { return u.name }

func (u *user) has(role string) bool {
	_, found := slices.BinarySearch(u.roles, role)
	return found
}

type role struct {
	name string
	// permissions are as they were granted, sorted by key.
	permissions []*authpb.Permission
	// read and write are the keys that those permissions allow.
	read, write ranges
}

func newRole(name string, permissions []*authpb.Permission) *role {
	return &role{name, permissions, merge(permissions, read), merge(permissions, write)}
}

func (r *role) key() string { return r.name }

// table is users or roles, sorted by name. Changes are rare, so each one copies the table.
type table[Row interface{ key() string }] []Row

func (t table[Row]) search(name string) (int, bool) {
	return slices.BinarySearchFunc(t, name, func(r Row, name string) int { return strings.Compare(r.key(), name) })
}

// get returns nil for a row that is not there.
func (t table[Row]) get(name string) (row Row) {
	if i, found := t.search(name); found {
		row = t[i]
	}
	return row
}

// with returns a table in which rows are added or replaced, and the names in without are removed.
func (t table[Row]) with(rows []Row, without []string) table[Row] {
	if len(rows)+len(without) == 0 {
		return t
	}
	t = slices.Clone(t)
	for _, row := range rows {
		if i, found := t.search(row.key()); found {
			t[i] = row
		} else {
			t = slices.Insert(t, i, row)
		}
	}
	return slices.DeleteFunc(t, func(row Row) bool { return slices.Contains(without, row.key()) })
}

func (t table[Row]) names() (names []string) {
	for _, row := range t {
		names = append(names, row.key())
	}
	return names
}

var newCluster = &Store{header: header{revision: 1}}

func (s *Store) orNew() *Store {
	if s == nil {
		return newCluster
	}
	return s
}

// Load returns the store that has these tables, which may be in any order.
func Load(t Tables) *Store {
	c := Change{header: header{enabled: t.Enabled, revision: max(Revision(t.Revision), 1)}}
	for _, u := range t.Users {
		c.users = append(c.users, &user{
			name: string(u.Name), hash: u.Password, noPassword: u.Options.GetNoPassword(), roles: slices.Sorted(slices.Values(u.Roles)),
		})
	}
	for _, r := range t.Roles {
		c.roles = append(c.roles, newRole(string(r.Name), r.KeyPermission))
	}
	return newCluster.Apply(c)
}

// Tables returns the store in the form that Load takes. The caller must not change the result.
func (s *Store) Tables() Tables {
	s = s.orNew()
	t := Tables{Enabled: s.enabled, Revision: uint64(s.revision)}
	for _, u := range s.users {
		t.Users = append(t.Users, &authpb.User{
			Name: []byte(u.name), Password: u.hash, Roles: u.roles, Options: &authpb.UserAddOptions{NoPassword: u.noPassword},
		})
	}
	for _, r := range s.roles {
		t.Roles = append(t.Roles, &authpb.Role{Name: []byte(r.name), KeyPermission: r.permissions})
	}
	return t
}

// Enabled reports whether auth is on.
func (s *Store) Enabled() bool { return s != nil && s.enabled }

// Revision returns the auth revision.
func (s *Store) Revision() Revision { return s.orNew().revision }

// Users returns the users' names, sorted.
func (s *Store) Users() []string { return s.orNew().users.names() }

// Roles returns the roles' names, sorted.
func (s *Store) Roles() []string { return s.orNew().roles.names() }

// RolesOf returns a user's roles, which the caller must not change.
func (s *Store) RolesOf(name string) ([]string, error) {
	u := s.orNew().users.get(name)
	if u == nil {
		return nil, ErrUserNotFound
	}
	return u.roles, nil
}

// PermissionsOf returns a role's permissions, which the caller must not change.
func (s *Store) PermissionsOf(name string) ([]*authpb.Permission, error) {
	switch r := s.orNew().roles.get(name); {
	case r == nil:
		return nil, ErrRoleNotFound
	case name == root:
		return []*authpb.Permission{{PermType: authpb.Permission_READWRITE, RangeEnd: []byte{0}}}, nil
	default:
		return r.permissions, nil
	}
}
