// Package auth holds users, roles and permissions.
package auth

import "go.etcd.io/etcd/api/v3/authpb"

// Tables is the whole of a Store, as snapshots carry it.
type Tables struct {
	Enabled  bool
	Revision uint64
	Users    []*authpb.User // by name, with their password hashes
	Roles    []*authpb.Role // by name
}

// Store never changes once shared. A nil Store is that of a new cluster.
type Store struct{ tables Tables }

// Load returns the store that has these tables.
func Load(t Tables) *Store { return &Store{t} }

// Tables returns what Load takes. The caller must not change it.
func (s *Store) Tables() Tables {
	if s == nil {
		return Tables{Revision: 1}
	}
	return s.tables
}
