package integration

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sys/unix"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// wantWholeBackup saves a snapshot on one member, and compares a restore of it with another.
func wantWholeBackup(t *testing.T, from, like *harness.Member) {
	t.Helper()
	want := keysAt(t, like, 0)
	restored := startRestored(t, harness.Subject(t), harness.Subject(t), 1, saveSnapshot(t, from)).Members[0]
	wantEqual(t, "the restored keys", keysAt(t, restored, 0), want)
	put(t, restored, "with", "no alarm")
}

func TestABackupNeedsNoDescriptorsToSpare(t *testing.T) {
	c := start(t, 1)
	m := c.Members[0]
	harness.Check(t, "putting", putBulk(t, m, "bulk/", 160))
	limitTo(unix.RLIMIT_NOFILE, 320)(t, m.PID(), "")
	// The member looks at its limits before it defragments.
	_, err := m.Defragment(harness.Context(t), &pb.DefragmentRequest{})
	harness.Check(t, "defragmenting", err)
	wantWholeBackup(t, m, m)
}

func TestAShortMemberGivesABackupIfTheFileFits(t *testing.T) {
	t.Parallel()
	c, disk := aloneOnSmallDisk(t, 400)
	m := c.Members[0]
	harness.Check(t, "putting", putBulk(t, m, "bulk/", 40))
	awaitShipped(c, 10<<20)
	restartWithFree := func(mib int64) {
		wantEqual(t, "exit status", m.Terminate(), 0)
		m.Restart()
		fillDisk(t, disk, mib<<20)
		awaitNoSpace(t, m)
	}
	restartWithFree(100)
	wantWholeBackup(t, m, m)

	fillDisk(t, disk, 25<<20)
	stream, err := m.Snapshot(harness.Context(t), &pb.SnapshotRequest{})
	harness.Check(t, "asking for a snapshot", err)
	_, err = stream.Recv()
	match(t, fmt.Sprint(err), "does not fit.*--snapshot-scratch-dir")
	makeRoom(t, disk)
	m.Flags["--snapshot-scratch-dir"] = filepath.Join(t.TempDir(), "scratch")
	restartWithFree(25)
	wantWholeBackup(t, m, m)
}

func TestABackupOfAPausedMemberIsUpToDate(t *testing.T) {
	t.Parallel()
	c, disks := onSmallDisks(t, 1, 300, "--snapshot-count=20", "--snapshot-catchup-entries=5")
	short, sound := c.Members[0], c.Members[1]
	put(t, sound, "before", "the pause")
	fillDisk(t, disks[0], 100<<20)
	awaitReadiness(t, short, http.StatusServiceUnavailable)
	harness.Check(t, "putting", putBulk(t, sound, "bulk/", 20))
	for i := range 60 {
		put(t, sound, fmt.Sprint("after/", i), "the pause")
	}
	wantWholeBackup(t, short, sound)
	awaitReadiness(t, short, http.StatusServiceUnavailable)
}

func TestABackupThatFitsMakesNoMemberShort(t *testing.T) {
	t.Parallel()
	c, disk := aloneOnSmallDisk(t, 900)
	m := c.Members[0]
	harness.Check(t, "putting", putBulk(t, m, "bulk/", 320))
	awaitShipped(c, 80<<20)
	wantEqual(t, "exit status", m.Terminate(), 0)
	m.Restart()
	// The reserve is the tables and 128 MiB, so the file is twice the headroom.
	fillDisk(t, disk, harness.DiskUse(t, m.StoreFolder())+168<<20)

	// A stream that is not read keeps the file.
	stream, err := m.Snapshot(harness.Context(t), &pb.SnapshotRequest{})
	harness.Check(t, "asking for a snapshot", err)
	_, err = stream.Recv()
	harness.Check(t, "receiving its first bytes", err)
	// The member looks at its disk at least once a second.
	time.Sleep(2 * time.Second)
	put(t, m, "meanwhile", "value")
	wantEqual(t, "warnings of a full disk", m.Logged(diskIsFull), 0)
}

func TestABackupOfAMemberThatLagsHasEveryAcknowledgedWrite(t *testing.T) {
	c := start(t, 3, "--election-timeout=3000")
	leader := c.Leader()
	lagging := c.Except(leader)[0]
	lagging.Pause()
	harness.Check(t, "putting", putBulk(t, leader, "bulk/", 80))
	stream, err := lagging.Snapshot(harness.Context(t), &pb.SnapshotRequest{})
	harness.Check(t, "asking for a snapshot", err)
	lagging.Resume()
	first, err := stream.Recv()
	harness.Check(t, "receiving its first bytes", err)
	if size := first.RemainingBytes + uint64(len(first.Blob)); size < 20<<20 {
		t.Errorf("the file has %d bytes, of the 20 MiB that were put", size)
	}
}
