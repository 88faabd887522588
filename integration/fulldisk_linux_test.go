package integration

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const diskIsFull = "the disk is nearly full: make room, or delete keys and compact"

// smallDisk returns an empty file system. It is mounted in a namespace that
// ends with the test, and reached through the process that holds that.
func smallDisk(t *testing.T, mib int) string {
	t.Helper()
	dir := t.TempDir()
	script := fmt.Sprintf(`mount -t tmpfs -o size=%dm small "$0" && echo $$ && exec sleep 3600`, mib)
	holder := harness.Spawn(t, harness.Program("/bin/sh").Command("-c", `exec unshare --map-root-user --mount sh -c "$0" "$1"`, script, dir))
	harness.Eventually(t, "a small file system", func() error {
		if !holder.Exited() && !strings.HasSuffix(holder.Stdout.String(), "\n") {
			return errors.New("it is not mounted yet")
		}
		return nil
	})
	if holder.Exited() {
		t.Skipf("this user may not mount a file system: %s", &holder.Stderr)
	}
	return filepath.Join("/proc", strings.TrimSpace(holder.Stdout.String()), "root", dir)
}

// fillDisk makes another program's files, which leave so many bytes free. It
// measures before each, because a running node takes and frees space meanwhile.
func fillDisk(t *testing.T, disk string, leave int64) {
	t.Helper()
	harness.Check(t, "filling the disk", os.MkdirAll(filepath.Join(disk, "others"), 0o700))
	zeros := make([]byte, 1<<20)
	for {
		var s syscall.Statfs_t
		harness.Check(t, "measuring the disk", syscall.Statfs(disk, &s))
		excess := int(int64(s.Bavail)*s.Bsize - leave)
		if excess <= 0 {
			return
		}
		harness.Check(t, "filling the disk", os.WriteFile(filepath.Join(disk, "others", rand.Text()), zeros[:min(excess, len(zeros))], 0o600))
	}
}

func makeRoom(t *testing.T, disk string) {
	t.Helper()
	harness.Check(t, "making room", os.RemoveAll(filepath.Join(disk, "others")))
}

func awaitNoSpace(t *testing.T, m *harness.Member) (raisedBy uint64) {
	t.Helper()
	harness.Eventually(t, "NOSPACE", func() error {
		response, err := m.Alarm(harness.Context(t), &pb.AlarmRequest{Alarm: pb.AlarmType_NOSPACE})
		if len(response.GetAlarms()) == 0 {
			return fmt.Errorf("there is no alarm (error %w)", err)
		}
		raisedBy = response.Alarms[0].MemberID
		return nil
	})
	return raisedBy
}

// aloneOnSmallDisk starts a cluster of one member, whose data directory is on a small disk.
func aloneOnSmallDisk(t *testing.T, mib int) (c *harness.Cluster, disk string) {
	t.Helper()
	disk = smallDisk(t, mib)
	c = harness.Configure(t, harness.Subject(t), 1, "--data-dir="+filepath.Join(disk, "data"))
	c.StartAll()
	return c, disk
}

func TestRecoveryFromAFullDisk(t *testing.T) {
	t.Parallel()
	c, disk := aloneOnSmallDisk(t, 300)
	m, ctl := c.Members[0], &etcdctl{t: t, cluster: c}
	ctl.want("put kept value", "OK\n")
	for range 2 {
		wantError(t, "filling the disk", putBulk(t, m, "bulk/", 1200), rpctypes.ErrGRPCNoSpace)
		if keys := read(t, m, &pb.RangeRequest{Key: zero, RangeEnd: zero, CountOnly: true}).Count; keys < 40 {
			t.Fatalf("the alarm came after only %d keys", keys)
		}
		ctl.wantMatch("alarm list", `^memberID:\d+ +alarm:NOSPACE\s*$`)
		ctl.wantFailure("put a b", noSpace)
		deleteAndCompact(ctl, "bulk/")
		// The alarm may have cleared by itself already.
		ctl.wantMatch("alarm disarm", `^(memberID:\d+ +alarm:NOSPACE\s*)?$`)
		ctl.want("put a b", "OK\n")
		ctl.wantMatch("defrag", "^Finished")
		ctl.want("alarm list", "")
	}

	// There is no room even for a memtable.
	fillDisk(t, disk, 1<<20)
	awaitNoSpace(t, m)
	ctl.want("del a", "1\n")
	ctl.want("get kept", "kept\nvalue\n")
	m.Kill()
	fillDisk(t, disk, 0)
	refused := m.Attempt()
	wantEqual(t, "exit status", refused.Wait(), exitRefused)
	match(t, refused.Stderr.String(), `the disk is full.*\n$`)
	makeRoom(t, disk)
	m.Restart()
	awaitNoAlarm(t, m)
	ctl.want("put b c", "OK\n")
	ctl.want("get --from-key a", "b\nc\nkept\nvalue\n")
}

func TestAFullStoreThatARegionNeedsRaisesTheAlarm(t *testing.T) {
	c := start(t, 1, "--region-replicas=2")
	disk := smallDisk(t, 160)
	m, store, ctl := c.Members[0], c.ConfigureStore("s"), &etcdctl{t: t, cluster: c}
	store.Flags["--data-dir"] = filepath.Join(disk, "data")
	c.Run("store", "add", "s", "--peer-urls", "http://"+store.PeerAddress)
	store.Start()
	id := c.AwaitState(store, "up").ID
	c.AwaitRegions("a replica on the store", func(regions []harness.Region) error {
		if len(regions[0].Replicas) < 2 || regions[0].State != "normal" {
			return fmt.Errorf("the region is %+v", regions[0])
		}
		return nil
	})
	fillDisk(t, disk, 100<<20)
	wantEqual(t, "who raised the alarm", awaitNoSpace(t, m), id)
	ctl.wantFailure("put a b", noSpace)
	makeRoom(t, disk)
	awaitNoAlarm(t, m)
	ctl.want("put a b", "OK\n")
}
