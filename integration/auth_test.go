package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	authPassword = "correct horse battery"
	cheapHashes  = "--bcrypt-cost=4"
)

var annsKey = []byte("ann/key")

// enableAuth adds root, and ann, who may use the keys under ann/.
func enableAuth(t *testing.T, m *harness.Member) {
	t.Helper()
	ctx, client := harness.Context(t), m.Client()
	_, err := client.RoleAdd(ctx, "ann")
	harness.Check(t, "adding a role", err)
	_, err = pb.NewAuthClient(m.Conn).RoleGrantPermission(ctx, &pb.AuthRoleGrantPermissionRequest{
		Name: "ann", Perm: &authpb.Permission{PermType: authpb.Permission_READWRITE, Key: []byte("ann/"), RangeEnd: []byte("ann0")},
	})
	harness.Check(t, "granting a permission", err)
	for _, name := range []string{"root", "ann"} {
		_, err = client.UserAdd(ctx, name, authPassword)
		harness.Check(t, "adding a user", err)
		_, err = client.UserGrantRole(ctx, name, name)
		harness.Check(t, "granting a role", err)
	}
	_, err = client.AuthEnable(ctx)
	harness.Check(t, "enabling auth", err)
}

// logIn returns a context that has a user's token.
func logIn(t *testing.T, m *harness.Member, user string) context.Context {
	t.Helper()
	ctx := harness.Context(t)
	granted, err := pb.NewAuthClient(m.Conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: user, Password: authPassword})
	harness.Check(t, "logging in as "+user+" on "+m.Name, err)
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, granted.Token)
}

// wantAnnsRights requires that ctx stands for ann, with her permission and no other.
func wantAnnsRights(ctx context.Context, t *testing.T, kv pb.KVClient) {
	t.Helper()
	_, err := kv.Range(ctx, &pb.RangeRequest{Key: annsKey, Serializable: true})
	wantError(t, "reading her own key", err, nil)
	_, err = kv.Put(ctx, &pb.PutRequest{Key: annsKey})
	wantError(t, "writing her own key", err, nil)
	_, err = kv.Put(ctx, &pb.PutRequest{Key: []byte("bob")})
	wantError(t, "writing another key", err, rpctypes.ErrGRPCPermissionDenied)
}

func TestUsersReachEveryMemberAndOutliveThem(t *testing.T) {
	c := start(t, 3, cheapHashes, "--snapshot-count=20", "--snapshot-catchup-entries=5")
	first, absent := c.Members[0], c.Members[2]
	absent.Kill()
	enableAuth(t, first)
	ann := logIn(t, first, "ann")
	for _, m := range c.Except(absent) {
		trimmed := m.Logged("trimmed the journal")
		harness.Eventually(t, "the journal to be trimmed", func() error {
			wantAnnsRights(ann, t, m)
			if m.Logged("trimmed the journal") < trimmed+2 {
				return errors.New("it is whole")
			}
			return nil
		})
	}
	absent.Restart()
	for _, issuer := range c.Members {
		for _, m := range c.Members {
			wantAnnsRights(logIn(t, issuer, "ann"), t, m)
		}
	}
	var leader *harness.Member
	harness.Eventually(t, "a leader", func() error {
		for _, m := range c.Members {
			ann = logIn(t, m, "ann")
			if status, err := m.Status(ann, &pb.StatusRequest{}); err == nil && status.Leader == status.Header.MemberId {
				leader = m
				return nil
			}
		}
		return errors.New("no member leads")
	})
	for _, m := range c.Members {
		wantAnnsRights(ann, t, m)
	}
	leader.Kill()
	for _, m := range c.Except(leader) {
		wantAnnsRights(ann, t, m)
	}
	leader.Restart()
	c.KillAll()
	c.StartAll()
	for _, m := range c.Members {
		wantAnnsRights(logIn(t, m, "ann"), t, m)
	}
	if _, err := c.Try("region", "list"); err == nil {
		t.Error("an anonymous operator listed the regions")
	}
	c.Run("region", "split", "m", "--user=root:"+authPassword)
}

func TestNoWriteIsDecidedAfterItsPermissionIsRevoked(t *testing.T) {
	c := start(t, 3, cheapHashes)
	enableAuth(t, c.Members[0])
	root, ann := logIn(t, c.Members[0], "root"), logIn(t, c.Members[0], "ann")
	for round := range 6 {
		admin := pb.NewAuthClient(c.Member(round).Conn)
		var writers, flowing sync.WaitGroup
		var last [12]atomic.Int64
		flowing.Add(len(last))
		for i := range last {
			writers.Go(func() {
				started := sync.OnceFunc(flowing.Done)
				defer started()
				for {
					done, err := c.Member(i).Put(ann, &pb.PutRequest{Key: annsKey})
					if err != nil {
						wantError(t, "writing", err, rpctypes.ErrGRPCPermissionDenied)
						return
					}
					last[i].Store(done.Header.Revision)
					started()
				}
			})
		}
		flowing.Wait()
		revoked, err := admin.UserRevokeRole(root, &pb.AuthUserRevokeRoleRequest{Name: "ann", Role: "ann"})
		writers.Wait()
		harness.Check(t, "revoking a role", err)
		for i := range last {
			if at := last[i].Load(); at == 0 || at > revoked.Header.Revision {
				t.Fatalf("a writer's last revision is %d, and the role was revoked at %d", at, revoked.Header.Revision)
			}
		}
		_, err = admin.UserGrantRole(root, &pb.AuthUserGrantRoleRequest{User: "ann", Role: "ann"})
		harness.Check(t, "granting a role", err)
	}
}

func TestSerializableReadsAreJudgedWithoutAQuorum(t *testing.T) {
	c := start(t, 2, cheapHashes)
	m := c.Members[0]
	enableAuth(t, m)
	ann := logIn(t, m, "ann")
	c.Members[1].Kill()
	_, err := m.Range(ann, &pb.RangeRequest{Key: annsKey, Serializable: true})
	wantError(t, "reading as ann", err, nil)
	_, err = m.Range(harness.Context(t), &pb.RangeRequest{Key: annsKey, Serializable: true})
	wantError(t, "reading as nobody", err, rpctypes.ErrGRPCUserEmpty)
}

func TestARestartRevivesNoTokenAndNoSecretIsStored(t *testing.T) {
	c := start(t, 1, cheapHashes, "--auth-token-ttl=1")
	m := c.Members[0]
	enableAuth(t, m)
	ann := logIn(t, m, "ann")
	expiry := time.After(time.Second)
	m.Kill()
	<-expiry
	m.Restart()
	_, err := m.Put(ann, &pb.PutRequest{Key: annsKey})
	wantError(t, "writing with an expired token", err, rpctypes.ErrGRPCInvalidAuthToken)

	m.Kill()
	sent, _ := metadata.FromOutgoingContext(ann)
	stored := []byte(strings.Join(m.LogLines(), ""))
	harness.Check(t, "reading the WAL", filepath.WalkDir(m.WALFolder(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			stored = append(stored, data...)
		}
		return err
	}))
	for text, want := range map[string]bool{"$2a$04$": true, authPassword: false, sent[rpctypes.TokenFieldNameGRPC][0]: false} {
		wantEqual(t, fmt.Sprintf("whether %q is stored", text), bytes.Contains(stored, []byte(text)), want)
	}
}

func TestAnOpenStreamIsJudgedForEachRequest(t *testing.T) {
	m := start(t, 1, cheapHashes).Members[0]
	lease := grant(t, m, immortalTTL)
	enableAuth(t, m)
	ann := logIn(t, m, "ann")
	watches, err := m.Watch(ann)
	harness.Check(t, "opening a watch stream", err)
	createWatch(t, watches, &pb.WatchCreateRequest{Key: annsKey})
	renewals, err := m.LeaseKeepAlive(ann)
	harness.Check(t, "opening a keep-alive stream", err)
	renew := func() error {
		harness.Check(t, "sending a renewal", renewals.Send(&pb.LeaseKeepAliveRequest{ID: lease}))
		_, err := renewals.Recv()
		return err
	}
	harness.Check(t, "renewing", renew())

	_, err = pb.NewAuthClient(m.Conn).UserChangePassword(logIn(t, m, "root"), &pb.AuthUserChangePasswordRequest{Name: "ann", Password: "new"})
	harness.Check(t, "changing a password", err)
	wantError(t, "renewing with a void token", renew(), rpctypes.ErrGRPCInvalidAuthToken)
	harness.Check(t, "creating a watch", watches.Send(harness.CreateWatch(&pb.WatchCreateRequest{Key: annsKey})))
	refused, err := watches.Recv()
	harness.Check(t, "creating a watch", err)
	wantEqual(t, "the reason", refused.CancelReason, rpctypes.ErrGRPCInvalidAuthToken.Error())
}

func TestACertificateNamesItsUser(t *testing.T) {
	t.Parallel()
	c, authority := harness.Configure(t, harness.Subject(t), 1, cheapHashes), harness.NewAuthority(t)
	c.Secure(authority)
	c.StartAll()
	m, ctx := c.Members[0], harness.Context(t)
	enableAuth(t, m)
	wantAnnsRights(ctx, t, harness.DialTLS(t, m.ClientAddress, authority.Config(authority.Issue("ann"))))
	_, err := harness.DialTLS(t, m.ClientAddress, authority.Config(authority.Issue("eve"))).Range(ctx, &pb.RangeRequest{Key: annsKey})
	wantError(t, "reading as a user that does not exist", err, rpctypes.ErrGRPCPermissionDenied)

	// The member's own stubs show root's certificate.
	put(t, m, "bob", "")
	wantAnnsRights(logIn(t, m, "ann"), t, m)
	_, err = m.Range(metadata.AppendToOutgoingContext(ctx, "grpcgateway-accept", "*/*"), &pb.RangeRequest{Key: annsKey})
	wantError(t, "reading through a gateway that has root's certificate", err, rpctypes.ErrGRPCUserEmpty)
}

func TestARequestIDIsItsUsers(t *testing.T) {
	m := start(t, 1, cheapHashes).Members[0]
	enableAuth(t, m)
	root, ann := logIn(t, m, "root"), logIn(t, m, "ann")
	named := func(ctx context.Context, id string) context.Context {
		return metadata.AppendToOutgoingContext(ctx, clientIDKey, "client", requestIDKey, id)
	}
	id, secret := requestID(0, "put"), &pb.PutRequest{Key: []byte("secret"), PrevKv: true}
	_, err := m.Put(named(root, id), secret)
	harness.Check(t, "writing as root", err)
	_, err = m.Put(named(ann, id), secret)
	wantCode(t, "repeating root's write as ann", err, codes.InvalidArgument)

	id = requestID(0, "user")
	for range 2 {
		_, err = pb.NewAuthClient(m.Conn).UserAdd(named(root, id), &pb.AuthUserAddRequest{Name: "bob", Password: authPassword})
		harness.Check(t, "adding a user under one request ID", err)
	}
}

func TestUsersMoveFromEtcdAndBack(t *testing.T) {
	t.Parallel()
	m := harness.Start(t, harness.Etcd(t), 1, cheapHashes).Members[0]
	enableAuth(t, m)
	want, err := pb.NewAuthClient(m.Conn).AuthStatus(harness.Context(t), &pb.AuthStatusRequest{})
	harness.Check(t, "asking for the auth revision", err)
	run := func(program harness.Program, args ...string) {
		if output, err := program.Command(args...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, output)
		}
	}
	for _, next := range []struct{ server, tool harness.Program }{{harness.Subject(t), harness.Subject(t)}, {harness.Etcd(t), harness.Etcdutl(t)}} {
		file := filepath.Join(t.TempDir(), "snapshot.db")
		run(harness.Etcdctl(t), "snapshot", "save", file, "--endpoints="+m.ClientAddress, "--user=root:"+authPassword)
		m.Kill()
		m = harness.Configure(t, next.server, 1).Members[0]
		args := []string{"snapshot", "restore", file}
		for _, flag := range []string{"--name", "--data-dir", "--initial-cluster", "--initial-cluster-token", "--initial-advertise-peer-urls"} {
			args = append(args, flag+"="+m.Flags[flag])
		}
		run(next.tool, args...)
		m.Restart()
		wantAnnsRights(logIn(t, m, "ann"), t, m)
		got, err := pb.NewAuthClient(m.Conn).AuthStatus(harness.Context(t), &pb.AuthStatusRequest{})
		harness.Check(t, "asking for the auth revision", err)
		wantEqual(t, "the auth revision", got.AuthRevision, want.AuthRevision)
	}
}
