package auth

import (
	"math/rand/v2"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

type request = pb.InternalRaftRequest

var (
	readA       = &authpb.Permission{PermType: authpb.Permission_READ, Key: []byte("a")}
	addAnn      = &request{AuthUserAdd: &pb.AuthUserAddRequest{Name: "ann"}}
	deleteAnn   = &request{AuthUserDelete: &pb.AuthUserDeleteRequest{Name: "ann"}}
	newPassword = &request{AuthUserChangePassword: &pb.AuthUserChangePasswordRequest{Name: "ann"}}
	grantRole   = &request{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: "ann", Role: "0"}}
	revokeRole  = &request{AuthUserRevokeRole: &pb.AuthUserRevokeRoleRequest{Name: "ann", Role: "0"}}
	addBob      = &request{AuthUserAdd: &pb.AuthUserAddRequest{Name: "bob"}}
	enable      = &request{AuthEnable: &pb.AuthEnableRequest{}}
	disable     = &request{AuthDisable: &pb.AuthDisableRequest{}}
)

func tokenAt(s *Store) Caller { return Caller{proofSimpleToken, "ann", s.Revision()} }

type reading struct {
	t        *testing.T
	key, end []byte
	denial   error
}

func (r *reading) Need(rights Rights) error { return rights.Read(r.key, r.end) }

func (r *reading) Revoke(denial error) {
	if r.denial != nil {
		r.t.Error("a call was revoked twice")
	}
	r.denial = denial
}

// follow monitors a read, and returns where the reason for its revocation will be.
func follow(t *testing.T, m *Monitor, c Caller, s *Store, key, end []byte) (denial *error, stop func()) {
	t.Helper()
	r := &reading{t: t, key: key, end: end}
	permission, ok := m.Add(c, s, r)
	if !ok {
		t.Fatal("the monitor refused a call that was judged in the latest store")
	}
	return &r.denial, func() { permission.Release(r) }
}

func randomChange(random *rand.Rand) *request {
	key, end := randomRange(random)
	permission := &authpb.Permission{PermType: authpb.Permission_Type(random.IntN(3)), Key: key, RangeEnd: end}
	grant := &request{AuthRoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{Name: "0", Perm: permission}}
	addRole := &request{AuthRoleAdd: &pb.AuthRoleAddRequest{Name: "0"}}
	changes := []*request{
		addAnn, addAnn, deleteAnn, newPassword, grantRole, grantRole, grantRole, revokeRole, addBob, enable, enable, disable,
		grant, grant, grant, grant, addRole, addRole,
		{AuthRoleRevokePermission: &pb.AuthRoleRevokePermissionRequest{Role: "0", Key: key, RangeEnd: end}},
		{AuthRoleDelete: &pb.AuthRoleDeleteRequest{Role: "0"}},
	}
	return changes[random.IntN(len(changes))]
}

func TestACallIsRevokedByTheFirstChangeAfterWhichItCouldNotStart(t *testing.T) {
	type call struct {
		caller   Caller
		key, end []byte
		denial   *error
	}
	revocations := 0
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		var m Monitor
		var running []call
		s := withRoles(nil)
		m.Load(s)
		for range 200 {
			c := call{caller: []Caller{ann, tokenAt(s), {proofSignedToken, "ann", s.Revision()}, {proof: proofNone}}[random.IntN(4)]}
			if c.key, c.end = randomRange(random); s.Rights(c.caller, nil).Read(c.key, c.end) == nil {
				c.denial, _ = follow(t, &m, c.caller, s, c.key, c.end)
				// From here on it is judged as a new call would be, with a proof that does not age.
				if c.caller == ann || s.Enabled() {
					c.caller = ann
				} else {
					c.caller = Caller{proof: proofNone}
				}
				running = append(running, c)
			}
			change, err := s.Decide(randomChange(random))
			if err != nil {
				continue
			}
			s = s.Apply(change)
			m.Apply(change)
			var left []call
			for _, c := range running {
				if want := s.Rights(c.caller, nil).Read(c.key, c.end); *c.denial != want { //nolint:errorlint // Nothing is wrapped.
					t.Fatalf("seed %d: a call got %v, want %v", seed, *c.denial, want)
				} else if want == nil {
					left = append(left, c)
				}
			}
			revocations, running = revocations+len(running)-len(left), left
		}
	}
	if revocations < 100 {
		t.Fatalf("only %d calls were revoked", revocations)
	}
}

func TestCallsAreJudgedAcrossASnapshot(t *testing.T) {
	for name, test := range map[string]struct {
		unseen             []*request
		token, certificate error
	}{
		"nothing":            {nil, nil, nil},
		"another user":       {[]*request{addBob}, nil, nil},
		"a password":         {[]*request{newPassword, addBob}, nil, nil},
		"a later password":   {[]*request{addBob, newPassword}, nil, nil},
		"a revocation":       {[]*request{revokeRole}, ErrPermissionDenied, ErrPermissionDenied},
		"a deletion":         {[]*request{deleteAnn}, ErrPermissionDenied, ErrPermissionDenied},
		"a user in its name": {[]*request{deleteAnn, addAnn, grantRole}, ErrInvalidToken, nil},
	} {
		t.Run(name, func(t *testing.T) {
			var m Monitor
			s := withRoles([]*authpb.Permission{readA})
			m.Load(s)
			token, _ := follow(t, &m, tokenAt(s), s, readA.Key, nil)
			certificate, _ := follow(t, &m, ann, s, readA.Key, nil)
			for _, r := range test.unseen {
				s = changed(t, s, r)
			}
			m.Load(newCluster.Apply(through(t, s.Whole())))
			wantError(t, *token, test.token)
			wantError(t, *certificate, test.certificate)
		})
	}
}

// A member shows a view a moment before it tells the monitor of the changes in it.
func TestTheMonitorMayBeBehindOrAheadOfACall(t *testing.T) {
	var m Monitor
	first := withRoles([]*authpb.Permission{readA})
	without := changed(t, first, revokeRole)
	again := changed(t, without, grantRole)
	m.Load(first)
	denial, stop := follow(t, &m, ann, again, readA.Key, nil)
	m.Load(without)
	m.Load(again)
	wantError(t, *denial, nil)
	if stop(); len(m.groups) != 0 {
		t.Error("the monitor keeps a call that has stopped")
	}

	off := changed(t, again, disable)
	m.Load(changed(t, off, enable))
	for _, old := range []*Store{first, off} {
		if _, ok := m.Add(ann, old, &reading{t: t}); ok {
			t.Errorf("the monitor took a call that was judged before a change, at revision %d", old.Revision())
		}
	}
}
