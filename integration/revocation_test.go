package integration

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const permissionDenied = "etcdserver: permission denied"

// clientAs returns a clientv3 client that logs in with a password.
func clientAs(t *testing.T, m *harness.Member, user string) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{m.ClientAddress}, Username: user, Password: authPassword, Logger: zap.NewNop()})
	harness.Check(t, "making a client of "+user, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// administrator makes changes as root, and ends the test if one fails.
type administrator struct {
	t      *testing.T
	client *clientv3.Client
}

func administer(t *testing.T, m *harness.Member) administrator {
	return administrator{t, clientAs(t, m, "root")}
}

func (a administrator) do(changes ...func(context.Context, *clientv3.Client) error) {
	a.t.Helper()
	for _, change := range changes {
		harness.Check(a.t, "making a change as root", change(harness.Context(a.t), a.client))
	}
}

func (a administrator) put(key, value string) {
	a.t.Helper()
	_, err := a.client.Put(harness.Context(a.t), key, value)
	harness.Check(a.t, "writing as root", err)
}

func deleteAnn(ctx context.Context, c *clientv3.Client) error {
	return errorOf(c.UserDelete(ctx, "ann"))
}

func addAnn(ctx context.Context, c *clientv3.Client) error {
	return errorOf(c.UserAdd(ctx, "ann", authPassword))
}

func grantAnnsRole(ctx context.Context, c *clientv3.Client) error {
	return errorOf(c.UserGrantRole(ctx, "ann", "ann"))
}

func revokeAnnsRole(ctx context.Context, c *clientv3.Client) error {
	return errorOf(c.UserRevokeRole(ctx, "ann", "ann"))
}

func permitAnn(key, end string, use clientv3.PermissionType) func(context.Context, *clientv3.Client) error {
	return func(ctx context.Context, c *clientv3.Client) error {
		return errorOf(c.RoleGrantPermission(ctx, "ann", key, end, use))
	}
}

func forbidAnn(ctx context.Context, c *clientv3.Client) error {
	return errorOf(c.RoleRevokePermission(ctx, "ann", "ann/", "ann0"))
}

// startWatch returns once the watch has been created.
func startWatch(t *testing.T, client *clientv3.Client, prefix string) clientv3.WatchChan {
	t.Helper()
	watch := client.Watch(harness.Context(t), prefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	if created := <-watch; !created.Created {
		t.Fatalf("creating a watch: %v", created.Err())
	}
	return watch
}

// wantNext requires that a watch's next event has this value, or that it ends with this error first.
func wantNext(t *testing.T, watch clientv3.WatchChan, want string) {
	t.Helper()
	for response := range watch {
		if err := response.Err(); err != nil {
			if !strings.HasSuffix(err.Error(), want) {
				t.Fatalf("the watch ended with %q, want %q", err, want)
			}
			return
		}
		if len(response.Events) > 0 {
			wantEqual(t, "the watch's next value", string(response.Events[0].Kv.Value), want)
			return
		}
	}
	t.Fatalf("the watch closed without an error, want %q", want)
}

// wantCancelled requires that a raw stream's watch is cancelled before it gets a value other than "before".
func wantCancelled(t *testing.T, stream pb.Watch_WatchClient, reason error) {
	t.Helper()
	for {
		response, err := stream.Recv()
		harness.Check(t, "waiting for the cancellation", err)
		for _, e := range response.Events {
			if !strings.HasPrefix(string(e.Kv.Value), "before") {
				t.Fatalf("the watch got %.20q, which was written after it lost its permission", e.Kv.Value)
			}
		}
		if response.Canceled {
			wantEqual(t, "the reason", response.CancelReason, reason.Error())
			return
		}
	}
}

func watchAs(ctx context.Context, t *testing.T, client pb.WatchClient, request *pb.WatchCreateRequest) pb.Watch_WatchClient {
	t.Helper()
	stream, err := client.Watch(ctx)
	harness.Check(t, "opening a watch stream", err)
	createWatch(t, stream, request)
	return stream
}

func signedTokens(t *testing.T, ttl string) string {
	return "--auth-token=jwt,sign-method=ES256,ttl=" + ttl + ",priv-key=" + harness.NewAuthority(t).Issue("tokens").KeyFile
}

func TestAWatchEndsWithItsPermission(t *testing.T) {
	type changes = []func(context.Context, *clientv3.Client) error
	readWrite := clientv3.PermissionType(clientv3.PermReadWrite)
	for name, revocation := range map[string]changes{
		"user deleted":       {deleteAnn},
		"user made again":    {deleteAnn, addAnn, grantAnnsRole},
		"role revoked":       {revokeAnnsRole},
		"role deleted":       {func(ctx context.Context, c *clientv3.Client) error { return errorOf(c.RoleDelete(ctx, "ann")) }},
		"permission revoked": {forbidAnn},
		"range narrowed":     {permitAnn("ann/", "ann/l", readWrite), forbidAnn},
		"write only":         {permitAnn("ann/", "ann0", clientv3.PermissionType(clientv3.PermWrite))},
	} {
		for kind, tokens := range map[string]string{"simple": "--auth-token=simple", "jwt": signedTokens(t, "5m")} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				m := start(t, 1, cheapHashes, tokens).Members[0]
				enableAuth(t, m)
				root := administer(t, m)
				watch := startWatch(t, clientAs(t, m, "ann"), "ann/")
				raw := watchAs(logIn(t, m, "ann"), t, m, &pb.WatchCreateRequest{Key: []byte("ann/"), RangeEnd: []byte("ann0")})
				root.put("ann/key", "before")
				wantNext(t, watch, "before")
				root.do(revocation...)
				root.put("ann/key", "after")
				wantNext(t, watch, permissionDenied)
				wantCancelled(t, raw, rpctypes.ErrGRPCPermissionDenied)
			})
		}
	}
}

func TestAWatchOutlivesItsTokenAndChangesThatLeaveItsPermission(t *testing.T) {
	for kind, tokens := range map[string]string{"simple": "--auth-token-ttl=2", "jwt": signedTokens(t, "2s")} {
		t.Run(kind, func(t *testing.T) {
			m := start(t, 1, cheapHashes, tokens).Members[0]
			enableAuth(t, m)
			ann := logIn(t, m, "ann")
			raw := watchAs(ann, t, m, &pb.WatchCreateRequest{Key: annsKey})
			watch := startWatch(t, clientAs(t, m, "ann"), "ann/")
			<-time.After(2 * time.Second)
			wantError(t, "reading with the token", errorOf(m.Range(ann, &pb.RangeRequest{Key: annsKey})), rpctypes.ErrGRPCInvalidAuthToken)
			root := administer(t, m)
			root.do(
				func(ctx context.Context, c *clientv3.Client) error {
					return errorOf(c.UserChangePassword(ctx, "ann", "new"))
				},
				func(ctx context.Context, c *clientv3.Client) error { return errorOf(c.UserAdd(ctx, "bob", "bob")) },
				permitAnn("a", "b", clientv3.PermissionType(clientv3.PermRead)), forbidAnn,
			)
			root.put("ann/key", "after")
			wantNext(t, watch, "after")
			wantEqual(t, "the raw watch's value", string(eventsThrough(t, raw, firstWrite)[0].Kv.Value), "after")
			root.do(revokeAnnsRole)
			root.put("ann/key", "too late")
			wantNext(t, watch, permissionDenied)
		})
	}
}

func TestAClientsOtherWatchesOutliveOneThatIsRevoked(t *testing.T) {
	m := start(t, 1, cheapHashes).Members[0]
	enableAuth(t, m)
	root := administer(t, m)
	root.do(permitAnn("shared/", "shared0", clientv3.PermissionType(clientv3.PermRead)))
	root.put("shared/key", "older than the watch")
	ann := clientAs(t, m, "ann")
	lost, kept := startWatch(t, ann, "ann/"), startWatch(t, ann, "shared/")
	root.do(forbidAnn)
	root.put("ann/key", "after")
	root.put("shared/key", "after")
	wantNext(t, lost, permissionDenied)
	wantNext(t, kept, "after")
}

func TestTurningAuthOnEndsAStrangersWatch(t *testing.T) {
	m := start(t, 1, cheapHashes).Members[0]
	raw := openWatch(t, m, &pb.WatchCreateRequest{Key: annsKey})
	stranger, ann := startWatch(t, m.Client(), "ann/"), startWatch(t, clientAs(t, m, "ann"), "ann/")
	enableAuth(t, m)
	administer(t, m).put("ann/key", "after")
	wantCancelled(t, raw, rpctypes.ErrGRPCUserEmpty)
	wantNext(t, stranger, "etcdserver: user name is empty")
	wantNext(t, ann, "after")
}

func TestACertificatesWatchEndsWithItsUser(t *testing.T) {
	c, authority := harness.Configure(t, harness.Subject(t), 1, cheapHashes), harness.NewAuthority(t)
	c.Secure(authority)
	c.StartAll()
	m := c.Members[0]
	stream := openWatch(t, harness.DialTLS(t, m.ClientAddress, authority.Config(authority.Issue("ann"))), &pb.WatchCreateRequest{Key: annsKey})
	enableAuth(t, m)
	eventsThrough(t, stream, put(t, m, "ann/key", "before"))
	administrator{t, m.Client()}.do(deleteAnn)
	put(t, m, "ann/key", "after")
	wantCancelled(t, stream, rpctypes.ErrGRPCPermissionDenied)
}

// The client reads nothing until the end, and its windows hold little of the history.
func TestARevocationEndsLongResponses(t *testing.T) {
	m := start(t, 1, cheapHashes).Members[0]
	for i := range 32 {
		put(t, m, fmt.Sprint("ann/", i), "before"+strings.Repeat(".", 512<<10))
	}
	enableAuth(t, m)
	root := administer(t, m)
	root.do(func(ctx context.Context, c *clientv3.Client) error {
		return errorOf(c.UserGrantRole(ctx, "ann", "root"))
	})
	ann, slow := logIn(t, m, "ann"), harness.Dial(t, m.ClientAddress, grpc.WithInitialWindowSize(64<<10))
	replay := watchAs(ann, t, slow, &pb.WatchCreateRequest{Key: []byte("ann/"), RangeEnd: []byte("ann0"), StartRevision: firstWrite})
	chunks, err := slow.RangeStream(ann, &pb.RangeRequest{Key: []byte("ann/"), RangeEnd: []byte("ann0")})
	harness.Check(t, "starting a range", err)
	backup, err := slow.Snapshot(ann, &pb.SnapshotRequest{})
	harness.Check(t, "starting a backup", errors.Join(err, errorOf(chunks.Recv()), errorOf(backup.Recv())))
	root.do(deleteAnn)
	root.put("ann/key", "after")
	wantCancelled(t, replay, rpctypes.ErrGRPCPermissionDenied)
	wantError(t, "the range", endOf(chunks), rpctypes.ErrGRPCPermissionDenied)
	wantError(t, "the backup", endOf(backup), rpctypes.ErrGRPCPermissionDenied)
}

func endOf[R any](stream grpc.ServerStreamingClient[R]) (err error) {
	for err == nil {
		_, err = stream.Recv()
	}
	return err
}

func TestARevocationInASnapshotEndsAWatch(t *testing.T) {
	c := start(t, 3, cheapHashes, "--snapshot-count=20", "--snapshot-catchup-entries=5")
	leader := c.Leader()
	behind := c.Except(leader)[0]
	enableAuth(t, leader)
	stream := watchAs(logIn(t, behind, "ann"), t, behind, &pb.WatchCreateRequest{Key: annsKey})
	root := administer(t, leader)
	behind.Pause()
	// Until then the revocation would wait for it in the socket.
	harness.Eventually(t, "the leader to give up the connection", func() error {
		if leader.Logged("lost the connection to a peer") == 0 {
			return errors.New("it is open")
		}
		return nil
	})
	root.do(revokeAnnsRole)
	trimmed := leader.Logged("trimmed the journal")
	harness.Eventually(t, "the journal to be trimmed", func() error {
		if root.put("ann/key", "after"); leader.Logged("trimmed the journal") < trimmed+2 {
			return errors.New("it is whole")
		}
		return nil
	})
	behind.Resume()
	wantCancelled(t, stream, rpctypes.ErrGRPCPermissionDenied)
	if behind.Logged("installed a journal snapshot") == 0 {
		t.Fatal("the member caught up without a snapshot")
	}
}

func TestARevocationEndsWaitsAndTheGatewaysStreams(t *testing.T) {
	m := start(t, 1, cheapHashes).Members[0]
	enableAuth(t, m)
	root, asRoot, ann := administer(t, m), logIn(t, m, "root"), logIn(t, m, "ann")
	locks, elections, name := v3lockpb.NewLockClient(m.Conn), v3electionpb.NewElectionClient(m.Conn), []byte("ann/queue")
	led, err := elections.Campaign(asRoot, &v3electionpb.CampaignRequest{Name: name, Value: []byte("before")})
	harness.Check(t, "campaigning", err)
	// The header is clientv3's, whose own watches end in another way.
	ann = metadata.AppendToOutgoingContext(ann, rpctypes.MetadataClientAPIVersionKey, "3.7.4")
	lock := inBackground(func() (*v3lockpb.LockResponse, error) { return locks.Lock(ann, &v3lockpb.LockRequest{Name: name}) })
	campaign := inBackground(func() (*v3electionpb.CampaignResponse, error) {
		return elections.Campaign(ann, &v3electionpb.CampaignRequest{Name: name})
	})
	observer, err := elections.Observe(ann, &v3electionpb.LeaderRequest{Name: name})
	harness.Check(t, "observing", errors.Join(err, errorOf(observer.Recv())))
	harness.Eventually(t, "three watchers", func() error {
		if !strings.Contains(m.Web().Get("/metrics").Body, "\netcd_debugging_mvcc_watcher_total 3\n") {
			return errors.New("some call does not wait yet")
		}
		return nil
	})
	sent, _ := metadata.FromOutgoingContext(ann)
	header := "Authorization: " + sent[rpctypes.TokenFieldNameGRPC][0]
	create := fmt.Sprintf(`{"create_request":{"key":%q}}`, base64.StdEncoding.EncodeToString(annsKey))
	socket := m.Web().Socket("/v3/watch", header)
	socket.Send(create)
	gateways := []harness.Lines{socket.Lines, m.Web().Stream("/v3/watch", strings.NewReader(create), header)}
	wantLine := func(want string) {
		t.Helper()
		for _, lines := range gateways {
			if line, err := lines.Next(); err != nil || !strings.Contains(line, want) {
				t.Fatalf("the gateway sent %q, error %v; want %q", line, err, want)
			}
		}
	}
	wantLine(`"created":true`)

	root.do(revokeAnnsRole)
	root.put("ann/key", "after")
	harness.Check(t, "proclaiming", errorOf(elections.Proclaim(asRoot, &v3electionpb.ProclaimRequest{Leader: led.Leader, Value: []byte("after")})))
	wantLine(permissionDenied)
	for call, err := range map[string]error{"Observe": errorOf(observer.Recv()), "Lock": <-lock, "Campaign": <-campaign} {
		if err == nil || !strings.HasSuffix(err.Error(), permissionDenied) {
			t.Errorf("%s ended with %v, want %q", call, err, permissionDenied)
		}
	}
}
