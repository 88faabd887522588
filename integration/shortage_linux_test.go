package integration

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// onSmallDisks starts three members, of which the first ones each have a file system of their own.
func onSmallDisks(t *testing.T, count, mib int, flags ...string) (c *harness.Cluster, disks []string) {
	t.Helper()
	c = harness.Configure(t, harness.Subject(t), 3, flags...)
	for i := range count {
		disks = append(disks, smallDisk(t, mib))
		c.Members[i].Flags["--data-dir"] = filepath.Join(disks[i], "data")
	}
	c.StartAll()
	return c, disks
}

func awaitReadiness(t *testing.T, m *harness.Member, status int) (body string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("/readyz of %s to give %d", m.Name, status), func() error {
		page := m.Web().Get("/readyz")
		if body = page.Body; page.Status != status {
			return fmt.Errorf("it gives %d: %s", page.Status, body)
		}
		return nil
	})
	return body
}

func alarmsOn(t *testing.T, m *harness.Member) []*pb.AlarmMember {
	t.Helper()
	response, err := m.Alarm(harness.Context(t), &pb.AlarmRequest{})
	harness.Check(t, "listing alarms", err)
	return response.Alarms
}

func awaitNoAlarm(t *testing.T, m *harness.Member) {
	t.Helper()
	harness.Eventually(t, "the alarms to clear", func() error {
		if alarms := alarmsOn(t, m); len(alarms) > 0 {
			return fmt.Errorf("there are %v", alarms)
		}
		return nil
	})
}

// application is a clientv3 that has every member's address, and puts, gets and watches through it.
type application struct {
	t        *testing.T
	puts     atomic.Int64
	watched  atomic.Int64 // a revision
	stopping chan struct{}
	working  sync.WaitGroup
}

func startApplication(t *testing.T, c *harness.Cluster) *application {
	client, err := clientv3.New(clientv3.Config{Endpoints: strings.Split(c.Endpoints(), ","), Logger: zap.NewNop()})
	harness.Check(t, "making a client", err)
	a := &application{t: t, stopping: make(chan struct{})}
	var watching sync.WaitGroup
	t.Cleanup(func() {
		a.stop()
		_ = client.Close()
		watching.Wait()
	})
	for i := range 4 {
		a.working.Go(func() { a.work(client, fmt.Sprint("application/", i)) })
	}
	a.watched.Store(1)
	events := client.Watch(context.Background(), "", clientv3.WithPrefix(), clientv3.WithRev(2))
	watching.Go(func() {
		for response := range events {
			for _, e := range response.Events {
				if last := a.watched.Swap(e.Kv.ModRevision); e.Kv.ModRevision != last+1 {
					t.Errorf("the watcher got revision %d after %d", e.Kv.ModRevision, last)
				}
			}
		}
	})
	return a
}

func (a *application) work(client *clientv3.Client, key string) {
	for version := int64(1); ; version++ {
		select {
		case <-a.stopping:
			return
		case <-time.After(5 * time.Millisecond):
		}
		ctx, cancel := context.WithTimeout(context.Background(), harness.Timeout)
		_, err := client.Put(ctx, key, "value")
		var got *clientv3.GetResponse
		if err == nil {
			got, err = client.Get(ctx, key)
		}
		if cancel(); err != nil || len(got.Kvs) != 1 || got.Kvs[0].Version != version {
			a.t.Errorf("put %d of %s left %v, with the error %v", version, key, got, err)
			return
		}
		a.puts.Add(1)
	}
}

func (a *application) awaitProgress(on *harness.Member) {
	a.t.Helper()
	puts, revision := a.puts.Load()+50, revisionOf(a.t, on)
	harness.Eventually(a.t, "the application to make progress", func() error {
		if a.t.Failed() {
			a.t.FailNow()
		}
		if a.puts.Load() < puts || a.watched.Load() < revision {
			return fmt.Errorf("it has made %d puts and watched through revision %d", a.puts.Load(), a.watched.Load())
		}
		return nil
	})
}

func (a *application) stop() {
	if a.stopping != nil {
		close(a.stopping)
		a.working.Wait()
		a.stopping = nil
	}
}

func TestOneShortMemberIsItsOwnTrouble(t *testing.T) {
	for _, s := range []shortage{
		{"space", func(t *testing.T, _ int, disk string) { fillDisk(t, disk, 100<<20) }, func(t *testing.T, _ int, disk string) { makeRoom(t, disk) }},
		{"open files", limitTo(unix.RLIMIT_NOFILE, 200), limitTo(unix.RLIMIT_NOFILE, unix.RLIM_INFINITY)},
	} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			c, disks := onSmallDisks(t, 1, 600)
			short, sound := c.Members[0], c.Members[1]
			_, err := c.Leader().MoveLeader(harness.Context(t), &pb.MoveLeaderRequest{TargetID: short.ID()})
			harness.Check(t, "making it the leader", err)
			app := startApplication(t, c)
			app.awaitProgress(sound)
			watch := openWatch(t, short, &pb.WatchCreateRequest{Key: []byte("quiet")})

			s.impose(t, short.PID(), disks[0])
			app.awaitProgress(sound)
			harness.Eventually(t, "the member to pause", func() error {
				if app.awaitProgress(sound); short.Web().Get("/readyz").Status == http.StatusOK {
					return fmt.Errorf("%s is ready", short.Name)
				}
				return nil
			})
			match(t, awaitReadiness(t, short, http.StatusServiceUnavailable), "short of disk space or open files")
			wantEqual(t, "/livez", short.Web().Get("/livez").Status, http.StatusOK)
			awaitSamples(t, short.Web(), samples{"hmetcd_disk_short": 1, "etcd_server_is_leader": 0, "hmetcd_region_leaders": 0})
			_, err = watch.Recv()
			wantCode(t, "watching on the short member", err, codes.Unavailable)

			// This is more than its disk has left.
			harness.Check(t, "putting", putBulk(t, sound, "bulk/", 420))
			app.awaitProgress(sound)
			wantEqual(t, "the alarms", len(alarmsOn(t, sound)), 0)
			if use := harness.DiskUse(t, short.MemberPath()); use > 40<<20 {
				t.Errorf("the short member has taken %d MiB", use>>20)
			}

			s.lift(t, short.PID(), disks[0])
			awaitReadiness(t, short, http.StatusOK)
			app.awaitProgress(short)
			app.stop()
			sound.Kill()
			put(t, short, "with", "its vote")
			wantEqual(t, "its keys", keysAt(t, short, 0), keysAt(t, c.Members[2], 0))
		})
	}
}

func TestNoSpaceLastsWhileNoQuorumHasRoom(t *testing.T) {
	t.Parallel()
	c, disks := onSmallDisks(t, 2, 400)
	first, second, sound := c.Members[0], c.Members[1], c.Members[2]
	fillDisk(t, disks[0], 100<<20)
	awaitReadiness(t, first, http.StatusServiceUnavailable)
	put(t, sound, "unwanted", "value")

	fillDisk(t, disks[1], 100<<20)
	awaitNoSpace(t, sound)
	for _, m := range c.Members {
		awaitReadiness(t, m, http.StatusOK)
		_, err := m.Put(harness.Context(t), &pb.PutRequest{Key: []byte("a")})
		wantError(t, "putting on "+m.Name, err, rpctypes.ErrGRPCNoSpace)
	}
	sound.Kill()
	deleted, err := first.DeleteRange(harness.Context(t), &pb.DeleteRangeRequest{Key: []byte("unwanted")})
	harness.Check(t, "deleting with only the short members", err)
	wantEqual(t, "keys deleted", deleted.Deleted, 1)
	compact(t, second, deleted.Header.Revision)
	sound.Restart()

	makeRoom(t, disks[1])
	awaitNoAlarm(t, sound)
	put(t, second, "a", "b")
	awaitReadiness(t, first, http.StatusServiceUnavailable)

	// The short member is needed again while another is down, and no longer once it is down itself.
	sound.Kill()
	wantEqual(t, "whose the alarm is", awaitNoSpace(t, second), first.ID())
	first.Kill()
	sound.Restart()
	awaitNoAlarm(t, sound)
	put(t, sound, "a", "c")
}

func TestAMemberThatTheDataOutgrewComesBackOnceTheDataHasShrunk(t *testing.T) {
	t.Parallel()
	c, _ := onSmallDisks(t, 1, 300)
	small, large := c.Members[0], c.Members[1]
	harness.Check(t, "putting", putBulk(t, large, "bulk/", 600))
	awaitReadiness(t, small, http.StatusServiceUnavailable)
	put(t, large, "kept", "value")
	deleted, err := large.DeleteRange(harness.Context(t), &pb.DeleteRangeRequest{Key: []byte("bulk/"), RangeEnd: []byte("bulk0")})
	harness.Check(t, "deleting", err)
	compact(t, large, deleted.Header.Revision)
	_, err = large.Defragment(harness.Context(t), &pb.DefragmentRequest{})
	harness.Check(t, "defragmenting", err)

	awaitReadiness(t, small, http.StatusOK)
	harness.Eventually(t, "the member to give up the deleted keys", func() error {
		if use := harness.DiskUse(t, small.StoreFolder()); use > 2<<20 {
			return fmt.Errorf("its tables take %d KiB", use>>10)
		}
		return nil
	})
	awaitSamples(t, small.Web(), samples{"hmetcd_disk_short": 0})
	wantEqual(t, "its keys", keysAt(t, small, 0), keysAt(t, large, 0))
}
