package auth

import (
	"bytes"

	"go.etcd.io/etcd/api/v3/authpb"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// Change is the users and roles that a request adds, replaces or removes. The leader decides
// it and logs it, so applying it involves no check and cannot fail.
type Change struct {
	header
	users                      []*user
	roles                      []*role
	removedUsers, removedRoles []string
}

// Apply returns the store after a change.
func (s *Store) Apply(c Change) *Store {
	s = s.orNew()
	return &Store{c.header, s.users.with(c.users, c.removedUsers), s.roles.with(c.roles, c.removedRoles)}
}

// Whole returns the change that turns a new cluster's store into this one.
func (s *Store) Whole() Change {
	s = s.orNew()
	return Change{header: s.header, users: s.users, roles: s.roles}
}

// Encode appends the change to w.
func (c Change) Encode(w *wire.Writer) {
	w.Bool(c.enabled)
	w.Uint(uint64(c.revision))
	w.Uint(uint64(c.disabledAt))
	w.Count(len(c.users))
	for _, u := range c.users {
		w.Text(u.name)
		w.Bytes(u.hash)
		w.Bool(u.noPassword)
		w.Texts(u.roles)
		w.Uint(uint64(u.passwordSet))
	}
	w.Count(len(c.roles))
	for _, r := range c.roles {
		w.Text(r.name)
		w.Count(len(r.permissions))
		for _, p := range r.permissions {
			w.Int(int64(p.PermType))
			w.Bytes(p.Key)
			w.Bytes(p.RangeEnd)
		}
	}
	w.Texts(c.removedUsers)
	w.Texts(c.removedRoles)
}

// DecodeChange reads what Change.Encode wrote. The result shares no bytes with the input.
func DecodeChange(r *wire.Reader) Change {
	c := Change{header: header{r.Bool(), Revision(r.Uint()), Revision(r.Uint())}}
	for range r.Count() {
		c.users = append(c.users, &user{r.Text(), bytes.Clone(r.Bytes()), r.Bool(), r.Texts(), Revision(r.Uint())})
	}
	for range r.Count() {
		name := r.Text()
		var permissions []*authpb.Permission
		for range r.Count() {
			permissions = append(permissions, &authpb.Permission{
				PermType: authpb.Permission_Type(r.Int()), Key: bytes.Clone(r.Bytes()), RangeEnd: bytes.Clone(r.Bytes()),
			})
		}
		c.roles = append(c.roles, newRole(name, permissions))
	}
	c.removedUsers, c.removedRoles = r.Texts(), r.Texts()
	return c
}
