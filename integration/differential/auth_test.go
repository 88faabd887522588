package differential

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	quickAuthRequests = 2000
	// keptCallers is small enough that most callers are recent, and large enough that some are stale.
	keptCallers = 8

	succeeded    = "succeeded"
	noUser       = "etcdserver: user name is empty"
	denied       = "etcdserver: permission denied"
	invalidToken = "etcdserver: invalid auth token"
	oldToken     = "etcdserver: revision of auth store is old"
	userNotFound = "etcdserver: user name not found"
	roleNotFound = "etcdserver: role name not found"
	badChange    = "etcdserver: invalid auth management"
)

func TestAuthWithSimpleTokens(t *testing.T) {
	compareAuth(t, 3, false, "Range: "+invalidToken, "Put: "+invalidToken)
}

func TestAuthWithSignedTokens(t *testing.T) {
	compareAuth(t, 1, true, "Range: "+oldToken, "Put: "+oldToken, "Watch: "+oldToken)
}

var requiredAuthOutcomes = map[string][]string{
	"Authenticate": {
		succeeded, "etcdserver: authentication is not enabled", "etcdserver: authentication failed, invalid user ID or password",
	},
	"AuthEnable":           {succeeded, "etcdserver: root user does not exist"},
	"AuthDisable":          {succeeded},
	"AuthStatus":           {succeeded},
	"UserAdd":              {succeeded, denied, noUser, "etcdserver: user name already exists"},
	"UserDelete":           {succeeded, userNotFound},
	"UserChangePassword":   {succeeded, userNotFound},
	"UserGrantRole":        {succeeded, userNotFound, roleNotFound},
	"UserRevokeRole":       {succeeded, "etcdserver: role is not granted to the user"},
	"UserGet":              {succeeded, denied},
	"UserList":             {succeeded, denied},
	"RoleAdd":              {succeeded, "etcdserver: role name already exists"},
	"RoleDelete":           {succeeded, roleNotFound},
	"RoleGrantPermission":  {succeeded, badChange, roleNotFound},
	"RoleRevokePermission": {succeeded, "etcdserver: permission is not granted to the role"},
	"RoleGet":              {succeeded, denied},
	"RoleList":             {succeeded, denied},
	"Range":                {succeeded, denied, noUser, "allowed to another than root"},
	"Put":                  {succeeded, denied, noUser, "allowed to another than root"},
	"DeleteRange":          {succeeded, denied, "allowed to another than root"},
	"Txn":                  {succeeded, denied, "allowed to another than root"},
	"Watch":                {succeeded, denied, noUser},
	"LeaseGrant":           {succeeded, noUser},
	"LeaseRevoke":          {succeeded, denied},
	"LeaseKeepAlive":       {succeeded, denied},
	"LeaseTimeToLive":      {succeeded, denied},
	"LeaseLeases":          {succeeded, denied},
}

// authRun is a run in which each request has a caller, and users and roles keep changing.
type authRun struct {
	*run
	// signed says that both sides have one key, so each is shown the other's tokens.
	signed  bool
	enabled bool
	// passwords are the last that were set, whether or not their users still exist.
	passwords map[string]string
	callers   []caller
}

// caller is what each side is shown. The zero caller is anonymous.
type caller struct{ user, etcdToken, subjectToken string }

func compareAuth(t *testing.T, members int, signed bool, required ...string) {
	t.Parallel()
	seed := setting(t, "HMETCD_SEED", rand.Uint64N(1_000_000_000))
	requests := int(setting(t, "HMETCD_REQUESTS", quickAuthRequests))
	t.Logf("replay with HMETCD_SEED=%d HMETCD_REQUESTS=%d", seed, requests)

	flags := []string{"--bcrypt-cost=4", "--auth-token-ttl=100000"}
	if signed {
		flags = append(flags, "--auth-token=jwt,sign-method=ES256,ttl=100h,priv-key="+writeSigningKey(t))
	}
	etcd := harness.Start(t, harness.Etcd(t), 1, append(flags, "--unsafe-no-fsync=true", "--log-level=fatal")...)
	subject := harness.Start(t, harness.Subject(t), members, flags...)
	r := &authRun{run: newRun(t, seed, etcd, subject), signed: signed, passwords: map[string]string{}}

	for rpc, kinds := range requiredAuthOutcomes {
		for _, kind := range kinds {
			required = append(required, rpc+": "+kind)
		}
	}
	for range 2 {
		r.call(caller{}, pb.Auth_AuthEnable_FullMethodName, &pb.AuthEnableRequest{}, false, nil)
		r.addUser(caller{}, "root")
	}
	for r.requests < requests || len(required) > 0 && r.requests < requests+spareRequests {
		r.round()
		required = slices.DeleteFunc(required, func(kind string) bool { return r.outcomes[kind] > 0 })
	}
	t.Logf("%d requests:\n%v", r.requests, r.outcomes)
	if len(required) > 0 {
		t.Errorf("outcomes that never occurred:\n%s", strings.Join(required, "\n"))
	}
}

func writeSigningKey(t *testing.T) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	harness.Check(t, "making a key", err)
	der, err := x509.MarshalECPrivateKey(key)
	harness.Check(t, "encoding a key", err)
	path := filepath.Join(t.TempDir(), "key.pem")
	harness.Check(t, "writing a key", os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), 0o600))
	return path
}

// round changes users and roles, and then tries what that allows.
func (r *authRun) round() {
	admin := r.login("root", r.passwords["root"])
	r.fillLease(admin)
	for range 1 + r.random.IntN(12) {
		r.stepManage(admin)
	}
	if r.percent(75) {
		r.switchAuth(admin, !r.percent(15))
	}
	for range r.random.IntN(5) {
		if user := r.user(); r.percent(90) {
			r.login(user, r.passwords[user])
		} else {
			r.login(user, oneOf(r.run, "", "wrong"))
		}
	}
	for range 25 {
		r.stepUse(r.anyCaller())
	}
	for range 3 {
		r.useLease(r.anyCaller())
	}
	r.addUser(r.anyCaller(), r.user())
	r.stepManage(r.anyCaller())
}

func (r *authRun) anyCaller() caller {
	switch n := r.random.IntN(100); {
	case n < 6 || len(r.callers) == 0:
		return caller{}
	case n < 9:
		return caller{etcdToken: "forged.1", subjectToken: "forged.1"}
	case n < 70:
		return r.callers[len(r.callers)-1-r.random.IntN(min(2, len(r.callers)))]
	default:
		return oneOf(r.run, r.callers...)
	}
}

// login returns an anonymous caller if it fails.
func (r *authRun) login(user, password string) caller {
	var tokens []string
	r.call(caller{}, pb.Auth_Authenticate_FullMethodName, &pb.AuthenticateRequest{Name: user, Password: password}, false, func(answer response) {
		tokens = append(tokens, answer.(*pb.AuthenticateResponse).Token)
		answer.(*pb.AuthenticateResponse).Token = ""
	})
	if len(tokens) == 0 {
		return caller{}
	}
	if r.signed {
		slices.Reverse(tokens)
	}
	c := caller{user, tokens[0], tokens[1]}
	r.callers = append(r.callers[max(0, len(r.callers)-keptCallers):], c)
	return c
}

// as sends a request for a caller. local says that a member may judge it by
// what it has applied, so that one that lags may allow what was just forbidden.
func (r *authRun) as(c caller, rpc string, request proto.Message, local bool, send func(context.Context, server) (response, error)) response {
	member := r.anyMember()
	if local {
		_, err := pb.NewAuthClient(member.Conn).AuthStatus(r.t.Context(), &pb.AuthStatusRequest{})
		harness.Check(r.t, "catching up", err)
	}
	key, prefix := oneOf(r.run, "token", "authorization"), oneOf(r.run, "", "Bearer ")
	answer := exchange(r.run, rpc, request, member, func(ctx context.Context, s server) (response, error) {
		token := c.subjectToken
		if s.name == r.etcd.name {
			token = c.etcdToken
		}
		if token != "" {
			ctx = metadata.AppendToOutgoingContext(ctx, key, prefix+token)
		}
		return send(ctx, s)
	})
	r.outcomes.noteIf(answer != nil, rpc+": "+succeeded)
	r.outcomes.noteIf(answer != nil && r.enabled && c.user != "root", rpc+": allowed to another than root")
	return answer
}

// call is as for a unary method. level, if not nil, takes from each answer what may differ.
func (r *authRun) call(c caller, method string, request proto.Message, local bool, level func(response)) response {
	name := strings.TrimSuffix(string(proto.MessageName(request)), "Request") + "Response"
	kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(name))
	harness.Check(r.t, fmt.Sprintf("finding the response to %T", request), err)
	return r.as(c, filepath.Base(method), request, local, func(ctx context.Context, s server) (response, error) {
		answer := kind.New().Interface().(response)
		err := s.Conn.Invoke(ctx, method, request, answer)
		if err == nil && level != nil {
			level(answer)
		}
		return answer, err
	})
}
