package integration

// These tests follow the steps that etcd's runbooks take with a data directory.

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// forEachWALPlace runs a test on a lone member, not yet started, with each kind of --wal-dir.
func forEachWALPlace(t *testing.T, test func(t *testing.T, m *harness.Member, apart bool)) {
	t.Parallel()
	for _, place := range []string{"default", "member/wal", "wal", "apart"} {
		t.Run(strings.ReplaceAll(place, "/", "-"), func(t *testing.T) {
			t.Parallel()
			m := configure(t, "--election-timeout=500")
			if place == "apart" {
				m.Flags["--wal-dir"] = t.TempDir()
			} else if place != "default" {
				m.Flags["--wal-dir"] = filepath.Join(m.Dir, place)
			}
			test(t, m, place == "apart")
		})
	}
}

func putAndKill(t *testing.T, m *harness.Member, key string) {
	t.Helper()
	m.Restart()
	put(t, m, key, "value")
	m.Kill()
}

func wantKeys(t *testing.T, m *harness.Member, want ...string) {
	t.Helper()
	var keys []string
	for _, line := range keysAt(t, m, 0) {
		keys = append(keys, strings.Split(line, `"`)[1])
	}
	wantEqual(t, "keys on "+m.Name, keys, want)
}

// everyFileOf lists the data directory and the WAL directory. It leaves out the folders'
// times, because etcd tries whether it may write to a folder, and removes that file again.
func everyFileOf(t *testing.T, m *harness.Member) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, flag := range []string{"--data-dir", "--wal-dir"} {
		for path, file := range listing(t, m.Flags[flag]) {
			if files[path] = file; strings.HasPrefix(file, "d") {
				files[path] = "a folder"
			}
		}
	}
	return files
}

// wantRefusedBy starts another program in place of a stopped node, which must fail and change nothing.
func wantRefusedBy(t *testing.T, program harness.Program, m *harness.Member) (stderr string) {
	t.Helper()
	before := everyFileOf(t, m)
	m.Use(program)
	process := m.Attempt()
	m.Use(harness.Subject(t))
	if process.Wait() == 0 {
		t.Errorf("%s exited with status 0:\n%s", program, &process.Stderr)
	}
	wantEqual(t, "files after a start of "+string(program), everyFileOf(t, m), before)
	return process.Stderr.String()
}

func TestRemovingTheMemberFolderEmptiesTheMember(t *testing.T) {
	forEachWALPlace(t, func(t *testing.T, m *harness.Member, apart bool) {
		putAndKill(t, m, "old")
		harness.Check(t, "removing the member folder", os.RemoveAll(m.MemberPath()))
		if apart {
			// etcd would replay this log. To us the data directory looks like a disk that failed to mount.
			wantRefusal(t, m, exitRefused, "has never run", "empty the --wal-dir too")
			harness.Check(t, "removing the WAL", os.RemoveAll(m.Flags["--wal-dir"]))
		}
		putAndKill(t, m, "new")
		m.Restart()
		wantKeys(t, m, "new")
		wantEqual(t, "revision", revisionOf(t, m), firstWrite)
	})
}

func TestReplacingTheMemberFolderGivesTheSnapshotsData(t *testing.T) {
	forEachWALPlace(t, func(t *testing.T, m *harness.Member, _ bool) {
		m.Restart()
		put(t, m, "saved", "value")
		path := saveSnapshot(t, m)
		_, etcdutl := realEtcd(t)
		// A runbook is followed more than once.
		for _, restorer := range []harness.Program{etcdutl, harness.Subject(t), etcdutl} {
			put(t, m, "later", "value")
			m.Kill()
			restored := filepath.Join(t.TempDir(), "restored")
			runTool(t, restorer, nil, "snapshot", "restore", path, "--data-dir", restored,
				"--name", m.Name, "--initial-cluster", m.Flags["--initial-cluster"], "--initial-advertise-peer-urls", m.PeerURL())
			harness.Check(t, "replacing the member folder",
				errors.Join(os.RemoveAll(m.MemberPath()), os.Rename(filepath.Join(restored, "member"), m.MemberPath())))
			m.Restart()
			wantKeys(t, m, "saved")
		}
	})
}

func TestACopyOfTheMemberFolderIsTheMember(t *testing.T) {
	t.Parallel()
	m, elsewhere := configure(t), t.TempDir()
	putAndKill(t, m, "key")
	harness.Check(t, "copying", os.CopyFS(filepath.Join(elsewhere, "member"), os.DirFS(m.MemberPath())))
	m.Flags["--data-dir"] = elsewhere
	m.Restart()
	wantKeys(t, m, "key")
}

func TestEtcdFailsOnOurDirectoriesAndChangesNothing(t *testing.T) {
	forEachWALPlace(t, func(t *testing.T, m *harness.Member, _ bool) {
		etcd, _ := realEtcd(t)
		putAndKill(t, m, "key")
		match(t, wantRefusedBy(t, etcd, m), "member/snap")

		// With a data directory of its own, etcd would delete a WAL directory that it took for empty.
		if wal := m.Flags["--wal-dir"]; wal != "" {
			before := everyFileOf(t, m)
			other := harness.Configure(t, etcd, 1, "--wal-dir="+wal).Members[0].Attempt()
			if other.Wait() == 0 {
				t.Errorf("etcd exited with status 0:\n%s", &other.Stderr)
			}
			wantEqual(t, "files after etcd was given the WAL directory", everyFileOf(t, m), before)
		}
		m.Restart()
		wantKeys(t, m, "key")
	})
}

func TestAFirstStartTakesFoldersThatWereMadeForIt(t *testing.T) {
	forEachWALPlace(t, func(t *testing.T, m *harness.Member, _ bool) {
		for _, folder := range []string{filepath.Join(m.Dir, "wal"), m.MemberPath("snap"), m.WALFolder()} {
			harness.Check(t, "making a folder", os.MkdirAll(folder, 0o700))
		}
		putAndKill(t, m, "key")
		if wal := m.Flags["--wal-dir"]; wal != "" && len(filesUnder(t, wal)) == 0 {
			t.Errorf("the log is not in %s", wal)
		}
		m.Restart()
		wantKeys(t, m, "key")
	})
}

func TestAStoreKeepsItsStateInTheMemberFolder(t *testing.T) {
	c := start(t, 1, "--region-replicas=1")
	store := c.StartStore("s")
	store.Kill()
	etcd, _ := realEtcd(t)
	match(t, wantRefusedBy(t, etcd, configure(t, "--data-dir="+store.Dir)), "member/snap")
	harness.Check(t, "removing the member folder", os.RemoveAll(store.MemberPath()))
	wantEqual(t, "files outside the member folder", filesUnder(t, store.Dir), map[string]string{})
	wantRefusal(t, store, exitRefused, "has run before", "holds no data")
}

// Across NFS clients only the lock on the file holds, and a build of format 1 takes only the other.
func TestEitherLockKeepsAMemberOut(t *testing.T) {
	t.Parallel()
	wal := t.TempDir()
	m := configure(t, "--wal-dir="+wal)
	m.Restart()
	locks := []string{m.Dir, m.MemberPath("lock"), wal, filepath.Join(wal, "hmetcd-lock.wal")}
	lock := func(path string) (*os.File, error) {
		f, err := os.Open(path)
		harness.Check(t, "opening a lock", err)
		t.Cleanup(func() { _ = f.Close() })
		return f, syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	}
	for _, path := range locks {
		if _, err := lock(path); !errors.Is(err, syscall.EWOULDBLOCK) {
			t.Errorf("locking %s while the member runs: %v", path, err)
		}
	}
	m.Kill()
	for _, path := range locks {
		f, err := lock(path)
		harness.Check(t, "locking "+path, err)
		wantRefusal(t, m, exitRefused, "in use by another process")
		harness.Check(t, "unlocking "+path, syscall.Flock(int(f.Fd()), syscall.LOCK_UN))
	}
}

func TestFormat1DataBesideEtcdsFilesIsSaidToBeIntact(t *testing.T) {
	t.Parallel()
	etcd, _ := realEtcd(t)
	c := harness.Configure(t, etcd, 1)
	m := c.Members[0]
	unpackSample(t, "format-1.zip", m.Dir)
	putAndKill(t, m, "etcd's")
	m.Use(harness.Subject(t))
	wantRefusal(t, m, exitRefused, "hmetcd's data, which is intact", `move ".*/member" away and start again`)
	harness.Check(t, "following the advice", os.Rename(m.MemberPath(), filepath.Join(t.TempDir(), "member")))
	m.Restart()
	wantEqual(t, "a value", string(get(t, m, "logged/9").GetValue()), "value 19")
}
