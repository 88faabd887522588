package integration

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// These tests use etcd's own generated clients, and so check the wire format too.

func awaitQueue(t *testing.T, m *harness.Member, name string, length int64) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%d keys under %s", length, name), func() error {
		if count := read(t, m, &pb.RangeRequest{Key: []byte(name + "/"), RangeEnd: []byte(name + "0"), CountOnly: true}).Count; count != length {
			return fmt.Errorf("there are %d", count)
		}
		return nil
	})
}

func inBackground[R any](call func() (R, error)) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := call()
		done <- err
	}()
	return done
}

func TestLockServiceSharesLocksWithClientv3(t *testing.T) {
	c := start(t, 3)
	ctx := harness.Context(t)
	var inside, turns atomic.Int32
	hold := func() {
		if inside.Add(1) != 1 {
			t.Error("two hold the lock")
		}
		// A compaction must lose no waiter.
		if resp, err := c.Members[0].Put(ctx, &pb.PutRequest{Key: []byte("turn")}); err == nil && turns.Add(1)%5 == 0 {
			_, _ = c.Members[0].Compact(ctx, &pb.CompactionRequest{Revision: resp.Header.Revision - 10})
		}
		inside.Add(-1)
	}
	var clients sync.WaitGroup
	for i := range 5 {
		locks, lease := v3lockpb.NewLockClient(c.Member(i).Conn), grant(t, c.Member(i), 600)
		clients.Go(func() {
			for range 10 {
				held, err := locks.Lock(ctx, &v3lockpb.LockRequest{Name: []byte("door"), Lease: lease})
				if err == nil {
					hold()
					_, err = locks.Unlock(ctx, &v3lockpb.UnlockRequest{Key: held.Key})
				}
				if err != nil {
					t.Errorf("taking a turn: %v", err)
					return
				}
			}
		})
	}
	session, err := concurrency.NewSession(c.Members[1].Client(), concurrency.WithTTL(600))
	harness.Check(t, "starting a session", err)
	for range 10 {
		mutex := concurrency.NewMutex(session, "door")
		harness.Check(t, "locking with clientv3", mutex.Lock(ctx))
		hold()
		harness.Check(t, "unlocking with clientv3", mutex.Unlock(ctx))
	}
	clients.Wait()
	wantEqual(t, "the turns taken", turns.Load(), 60)
}

func TestWaitersThatLoseTheirPlace(t *testing.T) {
	m := start(t, 1).Members[0]
	ctx, name := harness.Context(t), []byte("seat")
	locks, elections := v3lockpb.NewLockClient(m.Conn), v3electionpb.NewElectionClient(m.Conn)
	won, err := elections.Campaign(ctx, &v3electionpb.CampaignRequest{Name: name, Value: []byte("first")})
	harness.Check(t, "campaigning with no lease", err)
	wantEqual(t, "the lease that it got", timeToLive(t, m, won.Leader.Lease).GrantedTTL, 60)
	observer, err := elections.Observe(ctx, &v3electionpb.LeaderRequest{Name: name})
	harness.Check(t, "observing", err)
	wantLeader := func(value string) {
		t.Helper()
		leader, err := observer.Recv()
		harness.Check(t, "observing", err)
		wantEqual(t, "the leader's value", string(leader.Kv.Value), value)
	}
	wantLeader("first")

	// A call makes several writes, which one retry ID must not be taken to name.
	impatient, leave := context.WithCancel(metadata.AppendToOutgoingContext(ctx,
		"hmetcd-client-id", "me", "hmetcd-request-id", fmt.Sprintf("%d-lock", time.Now().UnixMilli())))
	left := inBackground(func() (*v3lockpb.LockResponse, error) {
		return locks.Lock(impatient, &v3lockpb.LockRequest{Name: name})
	})
	awaitQueue(t, m, "seat", 2)
	leave()
	wantCode(t, "giving up", <-left, codes.Canceled)
	awaitQueue(t, m, "seat", 1)

	lease, another := grant(t, m, 600), grant(t, m, 600)
	locked := inBackground(func() (*v3lockpb.LockResponse, error) {
		return locks.Lock(ctx, &v3lockpb.LockRequest{Name: name, Lease: lease})
	})
	elected := inBackground(func() (*v3electionpb.CampaignResponse, error) {
		return elections.Campaign(ctx, &v3electionpb.CampaignRequest{Name: name, Lease: another})
	})
	awaitQueue(t, m, "seat", 3)
	for _, id := range []int64{lease, another} {
		_, err = m.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: id})
		harness.Check(t, "revoking a waiter's lease", err)
	}
	_, err = elections.Resign(ctx, &v3electionpb.ResignRequest{Leader: won.Leader})
	harness.Check(t, "resigning", err)
	wantError(t, "locking without a lease", <-locked, status.Error(codes.Unknown, concurrency.ErrSessionExpired.Error()))
	wantError(t, "campaigning without a lease", <-elected, status.Error(codes.Unknown, concurrency.ErrElectionNotLeader.Error()))

	won, err = elections.Campaign(ctx, &v3electionpb.CampaignRequest{Name: name, Value: []byte("second")})
	harness.Check(t, "campaigning again", err)
	wantLeader("second")
	_, err = elections.Proclaim(ctx, &v3electionpb.ProclaimRequest{Leader: won.Leader, Value: []byte("news")})
	harness.Check(t, "proclaiming", err)
	wantLeader("news")

	waiting := inBackground(func() (*v3lockpb.LockResponse, error) { return locks.Lock(ctx, &v3lockpb.LockRequest{Name: name}) })
	awaitQueue(t, m, "seat", 2)
	wantEqual(t, "the exit status", m.Terminate(), 0)
	wantError(t, "waiting through a shutdown", <-waiting, rpctypes.ErrGRPCStopped)
	_, err = observer.Recv()
	wantError(t, "observing through a shutdown", err, rpctypes.ErrGRPCStopped)
}

func TestLocksRunAsTheCaller(t *testing.T) {
	t.Parallel()
	c, authority := harness.Configure(t, harness.Subject(t), 1, "--bcrypt-cost=4"), harness.NewAuthority(t)
	c.Secure(authority)
	c.StartAll()
	m, ctx := c.Members[0], harness.Context(t)
	root := m.Client()
	for _, err := range []error{
		errorOf(root.UserAdd(ctx, "root", "pw")), errorOf(root.UserGrantRole(ctx, "root", "root")),
		errorOf(root.UserAdd(ctx, "ann", "pw")), errorOf(root.RoleAdd(ctx, "own")), errorOf(root.UserGrantRole(ctx, "ann", "own")),
		errorOf(root.RoleGrantPermission(ctx, "own", "ann/", "ann0", clientv3.PermissionType(clientv3.PermReadWrite))), errorOf(root.AuthEnable(ctx)),
	} {
		harness.Check(t, "setting up auth", err)
	}
	ann := harness.DialTLS(t, m.ClientAddress, authority.Config(authority.Issue("ann"))).Conn
	locks, elections := v3lockpb.NewLockClient(ann), v3electionpb.NewElectionClient(ann)
	foreign, err := v3electionpb.NewElectionClient(m.Conn).Campaign(ctx, &v3electionpb.CampaignRequest{Name: []byte("bob")})
	harness.Check(t, "campaigning as root", err)

	who := &v3electionpb.LeaderRequest{Name: []byte("bob")}
	observer, err := elections.Observe(ctx, who)
	harness.Check(t, "opening a stream", err)
	for call, err := range map[string]error{
		"Lock":     errorOf(locks.Lock(ctx, &v3lockpb.LockRequest{Name: who.Name})),
		"Unlock":   errorOf(locks.Unlock(ctx, &v3lockpb.UnlockRequest{Key: foreign.Leader.Key})),
		"Campaign": errorOf(elections.Campaign(ctx, &v3electionpb.CampaignRequest{Name: who.Name})),
		"Proclaim": errorOf(elections.Proclaim(ctx, &v3electionpb.ProclaimRequest{Leader: foreign.Leader})),
		"Resign":   errorOf(elections.Resign(ctx, &v3electionpb.ResignRequest{Leader: foreign.Leader})),
		"Leader":   errorOf(elections.Leader(ctx, who)),
		"Observe":  errorOf(observer.Recv()),
	} {
		wantError(t, call+" on another's keys", err, status.Error(codes.Unknown, rpctypes.ErrPermissionDenied.Error()))
	}

	mine := &v3lockpb.LockRequest{Name: []byte("ann")}
	held, err := locks.Lock(ctx, mine)
	harness.Check(t, "locking her own", err)
	impatient, leave := context.WithCancel(ctx)
	left := inBackground(func() (*v3lockpb.LockResponse, error) { return locks.Lock(impatient, mine) })
	next := inBackground(func() (*v3lockpb.LockResponse, error) { return locks.Lock(ctx, mine) })
	awaitQueue(t, m, "ann", 3)
	leave()
	wantCode(t, "giving up", <-left, codes.Canceled)
	awaitQueue(t, m, "ann", 2)
	harness.Check(t, "unlocking", errorOf(locks.Unlock(ctx, &v3lockpb.UnlockRequest{Key: held.Key})))
	harness.Check(t, "waiting for the lock", <-next)
}

// A change of password ends the token as its expiry would, and at a moment that the test chooses.
func TestAWaiterThatOutlivesItsTokenKeepsItsPlace(t *testing.T) {
	m := start(t, 1, cheapHashes).Members[0]
	lease := grant(t, m, 600)
	enableAuth(t, m)
	root, ann, locks := logIn(t, m, "root"), logIn(t, m, "ann"), v3lockpb.NewLockClient(m.Conn)
	held, err := locks.Lock(root, &v3lockpb.LockRequest{Name: []byte("ann")})
	harness.Check(t, "locking as root", err)
	mine := &v3lockpb.LockRequest{Name: []byte("ann"), Lease: lease}
	waiting := inBackground(func() (*v3lockpb.LockResponse, error) { return locks.Lock(ann, mine) })
	place := func() (created int64) {
		t.Helper()
		harness.Eventually(t, "ann's place", func() error {
			got, err := m.Range(root, &pb.RangeRequest{Key: fmt.Appendf(nil, "ann/%x", lease)})
			if len(got.GetKvs()) == 0 {
				return fmt.Errorf("there is none (%w)", err)
			}
			created = got.Kvs[0].CreateRevision
			return nil
		})
		return created
	}
	first := place()
	_, err = pb.NewAuthClient(m.Conn).UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "ann", Password: authPassword})
	harness.Check(t, "changing a password", err)
	harness.Check(t, "unlocking", errorOf(locks.Unlock(root, &v3lockpb.UnlockRequest{Key: held.Key})))
	wantError(t, "waiting with a void token", <-waiting, rpctypes.ErrGRPCInvalidAuthToken)
	harness.Check(t, "locking with a new token", errorOf(locks.Lock(logIn(t, m, "ann"), mine)))
	wantEqual(t, "the revision of her place", place(), first)
}

func errorOf[R any](_ R, err error) error { return err }
