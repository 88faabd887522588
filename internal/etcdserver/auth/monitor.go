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
	mu     sync.Mutex
	store  *Store
	groups map[principal]*group
}

// principal is who a running call belongs to. Its proof has been checked already.
type principal struct {
	proof proof
	user  string
}

// Call is a running call. It is a pointer, and its methods must not block or use the Monitor.
type Call interface {
	// Need returns why a caller may not make the call. It must not ask about leases.
	Need(Rights) error
	// Revoke is given that reason, once, when a change takes the permission away.
	Revoke(error)
}

// Permission is what a Call runs under, until it is released. Calls share one, since there may be a million watchers.
type Permission interface{ Release(Call) }

// group is the calls of one principal, each with the version of the store that first allowed it.
type group struct {
	monitor   *Monitor
	principal principal
	calls     map[Call]version
}

// Add monitors a call that was allowed for caller in store. It reports false
// if the Monitor has seen a later store. The call must then be judged again.
func (m *Monitor) Add(caller Caller, store *Store, call Call) (Permission, bool) {
	p := principal{caller.proof, caller.user}
	// While auth is off nobody checks a token, and none that exists then is good afterwards.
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
	if delete(g.calls, call); len(g.calls) == 0 {
		delete(g.monitor.groups, g.principal)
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
	for p, g := range m.groups {
		if before.Enabled() && sameRights(before, after, p.user) {
			continue
		}
		rights := after.rightsOf(p)
		if p.hasToken() && mayBeNewUser(before, after, p.user) {
			rights.unknown = ErrInvalidToken
		}
		for call, allowed := range g.calls {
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

// version orders the states of a store. The revision alone does not, since turning auth on keeps it.
type version uint64

func (s *Store) version() version {
	if s.Enabled() {
		return 2*version(s.Revision()) + 1
	}
	return 2 * version(s.Revision())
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
