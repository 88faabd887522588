package auth

import (
	"slices"
	"sync"
)

// Monitor judges running calls, such as watches, again whenever users or roles
// change. A call is tied to its user and not to its token, so it outlives the
// token and a change of password. Any goroutine may use a Monitor, and the zero
// value is that of a new cluster.
type Monitor struct {
	// mu is held through the whole of a change, so whoever hears of one revoked
	// call and then stops monitoring it knows that the others have been told too.
	mu    sync.Mutex
	store *Store
	calls map[principal]map[*monitored]struct{}
}

// principal is who a running call belongs to. Its proof has been checked already.
type principal struct {
	proof proof
	user  string
}

type monitored struct {
	need    func(Rights) error
	revoke  func(error)
	allowed *Store // the store that first allowed it
}

// Add monitors a call that need allowed for caller in store, until stop is
// called. If a later change takes the permission away, revoke gets the reason,
// once. It must not block or call the Monitor. need must not ask about leases.
//
// Add reports false if the Monitor has seen a later store. The call must then be judged again.
func (m *Monitor) Add(caller Caller, store *Store, need func(Rights) error, revoke func(error)) (stop func(), ok bool) {
	p := principal{caller.proof, caller.user}
	// While auth is off nobody checks a token, and none that exists then is good afterwards.
	if !store.Enabled() && p.proof != proofCertificate && p.proof != proofServer {
		p = principal{proof: proofNone}
	}
	call := &monitored{need, revoke, store}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.store.follows(store) {
		return nil, false
	}
	if m.calls == nil {
		m.calls = map[principal]map[*monitored]struct{}{}
	}
	if m.calls[p] == nil {
		m.calls[p] = map[*monitored]struct{}{}
	}
	m.calls[p][call] = struct{}{}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.remove(p, call)
	}, true
}

func (m *Monitor) remove(p principal, call *monitored) {
	if delete(m.calls[p], call); len(m.calls[p]) == 0 {
		delete(m.calls, p)
	}
}

// Apply takes the next change. It returns once every call that the change forbids has been revoked.
func (m *Monitor) Apply(c Change) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.advance(m.store.Apply(c))
}

// Load is Apply for a store that was reached through changes which this member did not see.
func (m *Monitor) Load(s *Store) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.advance(s)
}

func (m *Monitor) advance(after *Store) {
	before := m.store
	if m.store = after; !after.Enabled() {
		return
	}
	for p, calls := range m.calls {
		if before.Enabled() && sameRights(before, after, p.user) {
			continue
		}
		rights := after.rightsOf(p)
		if p.hasToken() && mayBeNewUser(before, after, p.user) {
			rights.unknown = ErrInvalidToken
		}
		for call := range calls {
			if !after.follows(call.allowed) {
				continue
			}
			if err := call.need(rights); err != nil {
				m.remove(p, call)
				call.revoke(err)
			}
		}
	}
}

func (p principal) hasToken() bool { return p.proof == proofSimpleToken || p.proof == proofSignedToken }

// rightsOf is Rights without the checks of a token's age. Auth is on in s.
func (s *Store) rightsOf(p principal) Rights {
	if !p.hasToken() && p.proof != proofCertificate {
		return s.Rights(Caller{proof: p.proof}, nil)
	}
	r := s.Rights(Caller{proof: proofCertificate, user: p.user}, nil)
	if r.user == nil {
		r.unknown = ErrPermissionDenied
	}
	return r
}

// follows reports whether s is a later state than other. Turning auth on is the one change that keeps the revision.
func (s *Store) follows(other *Store) bool {
	if s.Revision() != other.Revision() {
		return s.Revision() > other.Revision()
	}
	return s.Enabled() && !other.Enabled()
}

// sameRights reports whether no change between two stores has touched a user or its roles. A change replaces rows.
func sameRights(before, after *Store, name string) bool {
	u := after.users.get(name)
	if u != before.users.get(name) {
		return false
	}
	return u == nil || !slices.ContainsFunc(u.roles, func(role string) bool { return before.roles.get(role) != after.roles.get(role) })
}

// mayBeNewUser reports whether the changes between two stores could have deleted
// a user, added another of that name and given it a role. The stores alone do not
// tell that from a new password with other changes on both sides of it.
func mayBeNewUser(before, after *Store, name string) bool {
	u := after.users.get(name)
	return u != nil && u.since > before.Revision()+1 && u.since < after.revision
}
