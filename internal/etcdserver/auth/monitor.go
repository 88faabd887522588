package auth

import (
	"slices"
	"sync"
)

// Monitor checks running calls, such as watches, again whenever users or roles change, and
// revokes those that are no longer allowed. A call is tied to its user and not to its token,
// so it outlives the token and a change of password. Any goroutine may use a Monitor, and the
// zero value is that of a new cluster.
type Monitor struct {
	// mu is held for the whole of a change. So once a revoked call's Release has returned,
	// every other call that the same change revokes has been revoked too.
	mu     sync.Mutex
	store  *Store
	groups map[principal]*group
}

// principal is who a running call belongs to. Its token or certificate was checked when the call was added.
type principal struct {
	proof proof
	user  string
}

// Call is a running call. It must be a pointer, since it is used as a map key. Its methods are
// called with the Monitor's lock held, so they must not block or use the Monitor.
type Call interface {
	// Need returns nil if these rights allow the call, and otherwise why not. It must not ask about leases.
	Need(Rights) error
	// Revoke is called once, with Need's error, when a change takes the permission away.
	Revoke(error)
}

// Permission is a Call's registration with the Monitor, which lasts until Release. All calls
// of one user share a Permission, since there may be a million watchers.
type Permission interface{ Release(Call) }

// group is the calls of one principal, each with the version of the store that first allowed it.
type group struct {
	monitor   *Monitor
	principal principal
	calls     map[Call]version
}

// Add starts to monitor a call that store allows the caller to make. It returns false if the
// Monitor has already seen a later store. The call must then be checked again, against that
// one.
func (m *Monitor) Add(caller Caller, store *Store, call Call) (Permission, bool) {
	p := principal{caller.proof, caller.user}
	// While auth is off tokens are not checked, and a token from that time is not accepted
	// once auth is on. So such a caller counts as having shown nothing.
	if !store.Enabled() && p.proof != proofCertificate && p.proof != proofServer {
		p = principal{proof: proofNone}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.store.version() > store.version() {
		return nil, false
	}
	if m.groups == nil {
		m.groups = map[principal]*group{}
	}
	if m.groups[p] == nil {
		m.groups[p] = &group{m, p, map[Call]version{}}
	}
	m.groups[p].calls[call] = store.version()
	return m.groups[p], true
}

func (g *group) Release(call Call) {
	g.monitor.mu.Lock()
	defer g.monitor.mu.Unlock()
	g.remove(call)
}

func (g *group) remove(call Call) {
	if _, found := g.calls[call]; !found {
		return // It was revoked, and its principal may have a new group by now.
	}
	delete(g.calls, call)
	if len(g.calls) == 0 {
		delete(g.monitor.groups, g.principal)
	}
}

// Apply takes the next change. It returns once every call that the change forbids has been revoked.
func (m *Monitor) Apply(c Change) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.advance(m.store.Apply(c))
}

// Load is Apply for a member that has reached s without seeing each change, as after a snapshot.
func (m *Monitor) Load(s *Store) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.advance(s)
}

// advance moves to a later store, and checks the calls of each user whose rights may have changed.
func (m *Monitor) advance(after *Store) {
	before := m.store
	m.store = after
	if !after.Enabled() {
		return
	}
	for p, g := range m.groups {
		if before.Enabled() && sameRights(before, after, p.user) {
			continue
		}
		rights := after.rightsOf(p)
		if p.hasToken() && mayBeNewUser(before, after, p.user) {
			rights.unidentified = ErrInvalidToken
		}
		for call, allowed := range g.calls {
			// A call may have been added with a store that the Monitor has not reached yet.
			if allowed >= after.version() {
				continue
			}
			if err := call.Need(rights); err != nil {
				g.remove(call)
				call.Revoke(err)
			}
		}
	}
}

func (p principal) hasToken() bool { return p.proof == proofSimpleToken || p.proof == proofSignedToken }

// rightsOf is Rights without the checks of a token's age. Auth must be on in s.
func (s *Store) rightsOf(p principal) Rights {
	if !p.hasToken() && p.proof != proofCertificate {
		return s.Rights(Caller{proof: p.proof}, nil)
	}
	r := s.Rights(Caller{proof: proofCertificate, user: p.user}, nil)
	if r.user == nil {
		r.unidentified = ErrPermissionDenied
	}
	return r
}

// version orders the states of a store. The revision alone does not, since turning auth on keeps it.
type version uint64

func (s *Store) version() version {
	if s.Enabled() {
		return 2*version(s.Revision()) + 1
	}
	return 2 * version(s.Revision())
}

// sameRights reports whether no change between two stores has touched a user or its roles. A
// change replaces the rows that it touches, so comparing pointers is enough.
func sameRights(before, after *Store, name string) bool {
	u := after.users.get(name)
	if u != before.users.get(name) {
		return false
	}
	return u == nil || !slices.ContainsFunc(u.roles, func(role string) bool { return before.roles.get(role) != after.roles.get(role) })
}

// mayBeNewUser reports whether the changes between two stores could have deleted a user, added
// another of that name and given it a role. The two stores alone cannot tell that from a
// change of password with other changes before and after it, so this is true of both.
func mayBeNewUser(before, after *Store, name string) bool {
	u := after.users.get(name)
	return u != nil && u.passwordSet > before.Revision()+1 && u.passwordSet < after.revision
}
