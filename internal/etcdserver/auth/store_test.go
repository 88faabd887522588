package auth

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// through returns a change as another member would get it.
func through(t *testing.T, c Change) Change {
	t.Helper()
	var w wire.Writer
	c.Encode(&w)
	r := wire.NewReader(w)
	c = DecodeChange(r)
	wantError(t, r.Finish(), nil)
	clear(w)
	return c
}

func changed(t *testing.T, s *Store, req *pb.InternalRaftRequest) *Store {
	t.Helper()
	c, err := s.Decide(req)
	wantError(t, err, nil)
	return s.Apply(through(t, c))
}

func encoded(s *Store) string {
	var w wire.Writer
	s.Whole().Encode(&w)
	return string(w)
}

// withRoles has auth on, root, and ann with one role for each list of permissions.
func withRoles(roles ...[]*authpb.Permission) *Store {
	ann := &authpb.User{Name: []byte("ann")}
	t := Tables{Enabled: true, Revision: 5, Users: []*authpb.User{{Name: []byte(root), Roles: []string{root}}, ann}}
	for i, permissions := range roles {
		ann.Roles = append(ann.Roles, fmt.Sprint(i))
		t.Roles = append(t.Roles, &authpb.Role{Name: fmt.Append(nil, i), KeyPermission: permissions})
	}
	return Load(t)
}

var ann = Caller{proof: proofCertificate, user: "ann"}

// bounds has a key in every gap between two of its first eight, and one beyond.
var bounds = []string{"\x00", "a", "a\x00", "b", "b\x00", "b\x00\x00", "c", "\xff", "\x00\x00", "a\x00\x00", "bb", "c\x00", "\xff\xff"}

func randomRange(random *rand.Rand) (key, end []byte) {
	key = []byte(bounds[random.IntN(8)])
	if random.IntN(4) > 0 {
		end = []byte(bounds[random.IntN(8)])
	}
	return key, end
}

func TestRangesAndLeasesAreJudgedKeyByKey(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		roles := make([][]*authpb.Permission, 3)
		for range random.IntN(9) {
			p, i := &authpb.Permission{PermType: authpb.Permission_Type(random.IntN(4))}, random.IntN(len(roles))
			p.Key, p.RangeEnd = randomRange(random)
			roles[i] = append(roles[i], p)
		}
		allows := func(use authpb.Permission_Type, keys []string) bool {
			return !slices.ContainsFunc(keys, func(key string) bool {
				return !slices.ContainsFunc(slices.Concat(roles...), func(p *authpb.Permission) bool {
					return (p.PermType == use || p.PermType == authpb.Permission_READWRITE) && mvcc.SpanOf(p.Key, p.RangeEnd).Contains([]byte(key))
				})
			})
		}
		key, end := randomRange(random)
		inRange, leased, leases := []string{string(key)}, []string{}, lease.NewTable()
		for _, k := range bounds {
			if mvcc.SpanOf(key, end).Contains([]byte(k)) {
				inRange = append(inRange, k)
			}
			id := mvcc.LeaseID(1 + random.IntN(5))
			leases.Renew(id, 1)
			leases.Attach(lease.Key{Lease: id, Key: []byte(k)})
			if id == 3 {
				leased = append(leased, k)
			}
		}
		rights := withRoles(roles...).Rights(ann, leases)
		for i, c := range []struct {
			got  error
			want bool
		}{
			{rights.Read(key, end), allows(read, inRange)},
			{rights.Request(mvcc.DeleteTxn(&pb.DeleteRangeRequest{Key: key, RangeEnd: end})), allows(write, inRange)},
			{rights.ReadLease(3), allows(read, leased)},
			{rights.Request(&pb.LeaseRevokeRequest{ID: 3}), allows(write, leased)},
		} {
			if verdicts[c.want]++; (c.got == nil) != c.want {
				t.Fatalf("seed %d, check %d: got %v for [%q, %q) and a lease of %q, under %v", seed, i, c.got, key, end, leased, roles)
			}
		}
	}
	if min(verdicts[true], verdicts[false]) < 2000 {
		t.Fatalf("the verdicts are too one-sided: %v", verdicts)
	}
}

func TestAPermissionWithNoKeyAllowsNothing(t *testing.T) {
	s := withRoles([]*authpb.Permission{{PermType: authpb.Permission_READWRITE, RangeEnd: []byte{0}}})
	wantError(t, s.Rights(ann, nil).Read([]byte("a"), nil), ErrPermissionDenied)
}

func TestAnUnknownRequestIsForRoot(t *testing.T) {
	s := withRoles([]*authpb.Permission{{PermType: authpb.Permission_READWRITE, Key: []byte{0}, RangeEnd: []byte{0}}})
	wantError(t, s.Rights(ann, nil).Request(&pb.MemberAddRequest{}), ErrPermissionDenied)
	wantError(t, s.Rights(Caller{proof: proofCertificate, user: root}, nil).Request(&pb.MemberAddRequest{}), nil)
}

func TestWhatVoidsAToken(t *testing.T) {
	before := withRoles([]*authpb.Permission{{Key: []byte("a")}})
	password := func(name string) *pb.InternalRaftRequest {
		return &pb.InternalRaftRequest{AuthUserChangePassword: &pb.AuthUserChangePasswordRequest{Name: name}}
	}
	for name, c := range map[string]struct {
		changes []*pb.InternalRaftRequest
		simple  error
	}{
		"another's password": {[]*pb.InternalRaftRequest{password(root)}, nil},
		"its password":       {[]*pb.InternalRaftRequest{password("ann")}, ErrInvalidToken},
		"a new user of the same name": {[]*pb.InternalRaftRequest{
			{AuthUserDelete: &pb.AuthUserDeleteRequest{Name: "ann"}},
			{AuthUserAdd: &pb.AuthUserAddRequest{Name: "ann"}},
			{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: "ann", Role: root}},
		}, ErrInvalidToken},
		"off and on": {[]*pb.InternalRaftRequest{{AuthDisable: &pb.AuthDisableRequest{}}, {AuthEnable: &pb.AuthEnableRequest{}}}, ErrInvalidToken},
	} {
		t.Run(name, func(t *testing.T) {
			s := before
			for _, req := range c.changes {
				s = changed(t, s, req)
			}
			// A checkpoint must not forget why.
			s = (*Store)(nil).Apply(through(t, s.Whole()))
			wantError(t, s.Rights(Caller{proofSimpleToken, "ann", before.revision}, nil).Read([]byte("a"), nil), c.simple)
			wantError(t, s.Rights(Caller{proofSignedToken, "ann", before.revision}, nil).Read([]byte("a"), nil), ErrOldToken)
			wantError(t, s.Rights(Caller{proofSimpleToken, "ann", s.revision}, nil).Read([]byte("a"), nil), nil)
		})
	}
}

func TestChangesLeaveOldStoresAloneAndSurviveTables(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	name := func() string { return []string{root, "a", "b", "c"}[random.IntN(4)] }
	var s *Store
	for range 5000 {
		key, end := randomRange(random)
		req := []*pb.InternalRaftRequest{
			{AuthEnable: &pb.AuthEnableRequest{}},
			{AuthDisable: &pb.AuthDisableRequest{}},
			{AuthUserAdd: &pb.AuthUserAddRequest{Name: name(), HashedPassword: "aGFzaA==", Options: &authpb.UserAddOptions{NoPassword: end == nil}}},
			{AuthUserDelete: &pb.AuthUserDeleteRequest{Name: name()}},
			{AuthUserGrantRole: &pb.AuthUserGrantRoleRequest{User: name(), Role: name()}},
			{AuthUserRevokeRole: &pb.AuthUserRevokeRoleRequest{Name: name(), Role: name()}},
			{AuthRoleAdd: &pb.AuthRoleAddRequest{Name: name()}},
			{AuthRoleDelete: &pb.AuthRoleDeleteRequest{Role: name()}},
			{AuthRoleGrantPermission: &pb.AuthRoleGrantPermissionRequest{Name: name(), Perm: &authpb.Permission{PermType: write, Key: key, RangeEnd: end}}},
			{AuthRoleRevokePermission: &pb.AuthRoleRevokePermissionRequest{Role: name(), Key: key, RangeEnd: end}},
		}[random.IntN(10)]
		old, was := s, encoded(s)
		if c, err := s.Decide(req); err == nil {
			if s = s.Apply(c); encoded(s) != encoded(old.Apply(through(t, c))) {
				t.Fatalf("%v has another effect once encoded", req)
			}
		}
		if encoded(old) != was {
			t.Fatalf("%v changed the store that it was decided on", req)
		}
		want, shuffled := s.Tables(), s.Tables()
		slices.Reverse(shuffled.Users)
		slices.Reverse(shuffled.Roles)
		got := Load(shuffled).Tables()
		if got.Enabled != want.Enabled || got.Revision != want.Revision || !allEqual(got.Users, want.Users) || !allEqual(got.Roles, want.Roles) {
			t.Fatalf("loaded %v from %v", got, want)
		}
	}
	if s.Revision() < 1000 {
		t.Fatalf("only %d changes were made", s.Revision())
	}
}

func allEqual[M proto.Message](a, b []M) bool {
	return slices.EqualFunc(a, b, func(a, b M) bool { return proto.Equal(a, b) })
}
