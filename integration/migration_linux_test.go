package integration

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// otherDevice returns a folder in memory, and so on another file system than the test's own.
func otherDevice(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "hmetcd-") //nolint:usetesting // t.TempDir cannot choose the file system.
	harness.Check(t, "making a folder in memory", err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// relocate moves the files of a folder, if it exists, to another.
func relocate(t *testing.T, folder, to string) {
	if _, err := os.Stat(folder); err == nil {
		harness.Check(t, "moving "+folder, errors.Join(os.CopyFS(to, os.DirFS(folder)), os.RemoveAll(folder)))
	}
	harness.Check(t, "making a folder for fsck", os.MkdirAll(filepath.Join(to, "lost+found"), 0o700))
}

func TestMigrationWithMountsAndLinks(t *testing.T) {
	t.Parallel()
	if !harness.MayMount() {
		t.Skip("this user may not mount a file system")
	}
	plain := harness.Configure(t, harness.Subject(t), 1, keepRegions)
	unpackSample(t, "format-1.zip", plain.Members[0].Dir)
	want := readSample(t, plain)
	plain.KillAll()

	for name, c := range map[string]struct{ mounts, links, inMemory []string }{
		"the data directory is a mount": {mounts: []string{"."}},
		"the folders are mounts":        {mounts: []string{"wal", "badger"}, inMemory: []string{"journal"}},
		"the folders are links":         {links: []string{"wal", "badger", "journal"}},
		"member is a mount":             {mounts: []string{"member"}, inMemory: []string{"journal"}},
		"member is a link":              {links: []string{"member"}, mounts: []string{"wal"}},
		"mounts are ready in member":    {mounts: []string{"member/wal", "member/badger", "member/journal"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := harness.Configure(t, harness.Subject(t), 1, keepRegions)
			m := cluster.Members[0]
			unpackSample(t, "format-1.zip", m.Dir)
			var ownDisks []string
			place := func(folders []string, disk func(*testing.T) string, attach func(source, target string)) {
				for _, folder := range folders {
					source, target := disk(t), filepath.Join(m.Dir, folder)
					relocate(t, target, source)
					attach(source, target)
					ownDisks = append(ownDisks, source)
				}
			}
			place(c.mounts, (*testing.T).TempDir, m.BindMount)
			place(c.inMemory, otherDevice, m.BindMount)
			place(c.links, (*testing.T).TempDir, func(source, target string) { harness.Check(t, "linking", os.Symlink(source, target)) })
			wantEqual(t, "the sample", readSample(t, cluster), want)

			// Forcing a new cluster replaces the files of every folder.
			keys := keysAt(t, m, 0)
			_, err := m.MemberAdd(harness.Context(t), &pb.MemberAddRequest{PeerURLs: []string{"http://" + harness.ReserveAddress(t)}, IsLearner: true})
			harness.Check(t, "adding a learner", err)
			m.Kill()
			m.Flags[forceFlag] = "true"
			m.Restart()
			wantEqual(t, "members", memberCount(t, m), 1)
			wantEqual(t, "keys", keysAt(t, m, 0), keys)
			m.Kill()
			for _, disk := range ownDisks {
				if len(filesUnder(t, disk)) == 0 {
					t.Errorf("%s, of %+v, is no longer used", disk, c)
				}
			}
		})
	}
}
