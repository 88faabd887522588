package integration

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func TestImportOfWhatEtcdutlRestored(t *testing.T) {
	t.Parallel()
	etcd, etcdutl := realEtcd(t)
	origin := harness.Start(t, etcd, 1, "--election-timeout=500").Members[0]
	compacted := fillStore(t, origin, 1)
	want, path := holdingsOf(t, origin, compacted), saveSnapshot(t, origin)

	c := harness.Configure(t, harness.Subject(t), 3, "--election-timeout=500")
	c.Members[1].Flags["--wal-dir"] = filepath.Join(t.TempDir(), "wal")
	c.Members[2].Flags["--wal-dir"] = filepath.Join(c.Members[2].Dir, "wal")
	for _, m := range c.Members {
		runTool(t, etcdutl, nil, restoreArguments(m, path)...)
		// As with etcd, the directory says who the members are.
		delete(m.Flags, "--initial-cluster")
		delete(m.Flags, "--initial-cluster-token")
	}
	first := c.Members[0]
	before := filesUnder(t, first.MemberPath())
	c.StartAll()
	c.KillAll()
	c.StartAll()
	for _, m := range c.Members {
		wantHoldings(t, "after the import", holdingsOf(t, m, compacted), want)
		wantEqual(t, "imports", m.Logged("imported etcd's files"), 1)
	}
	wantEqual(t, "etcd's files", filesUnder(t, first.MemberPath("etcd-original", "member")), before)

	// Neither a directory that etcd began, nor a restored one that it then ran in, is imported.
	for _, ran := range []*harness.Member{origin, startRestored(t, etcd, etcdutl, 1, path).Members[0]} {
		ran.Terminate()
		wantRefusal(t, configure(t, "--data-dir="+ran.Dir), exitRefused, "written by etcd", "etcdctl snapshot save", "hmetcd snapshot restore")
	}
	// Its database is a snapshot too, without a checksum.
	copied := startRestored(t, harness.Subject(t), harness.Subject(t), 1, filepath.Join(origin.Dir, "member/snap/db"), "--skip-hash-check")
	wantHoldings(t, "from etcd's database", holdingsOf(t, copied.Members[0], compacted), want)
}

// filesUnder is listing without the folders, and by relative paths.
func filesUnder(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for path, file := range listing(t, dir) {
		if !strings.HasPrefix(file, "d") {
			files[strings.TrimPrefix(path, dir)] = file
		}
	}
	return files
}

func wantMissing(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("%s is there, with %v", path, listing(t, path))
	}
}

func TestRestoreRefusesOrLeavesNothing(t *testing.T) {
	origin := start(t, 1).Members[0]
	compacted := fillStore(t, origin, 4)
	path, m := saveSnapshot(t, origin), configure(t, "--election-timeout=500")
	restore := func(path string, flags ...string) *harness.Process {
		return harness.Spawn(t, harness.Subject(t).Command(restoreArguments(m, path, flags...)...))
	}
	wantFailure := func(p *harness.Process, status int, pattern string) {
		t.Helper()
		wantEqual(t, "exit status", p.Wait(), status)
		match(t, p.Stderr.String(), `(?m)^hmetcd: .*`+pattern)
	}

	whole, err := os.ReadFile(path)
	harness.Check(t, "reading the snapshot", err)
	flipped := slices.Clone(whole)
	flipped[len(whole)/2] ^= 1
	for _, bad := range []struct {
		content []byte
		flags   []string
		status  int
		pattern string
	}{
		{whole[:len(whole)-1], nil, exitRefused, "truncated"},
		{whole[:len(whole)-4096], nil, exitRefused, "truncated or damaged .expected sha256"},
		{whole[:len(whole)/2], []string{"--skip-hash-check"}, exitRefused, "truncated"},
		{flipped, nil, exitRefused, "damaged .expected sha256"},
		{[]byte("key: value\n"), []string{"--skip-hash-check"}, exitRefused, "not a snapshot"},
		{whole, []string{"--bump-revision=5"}, exitUsage, "go together"},
		{whole, []string{"--bump-revision=18446744073709551615", "--mark-compacted"}, exitRefused, "above the highest"},
		{whole, []string{"--name=stranger"}, exitUsage, "no member named"},
	} {
		file := filepath.Join(t.TempDir(), "bad.db")
		harness.Check(t, "writing a bad snapshot", os.WriteFile(file, bad.content, 0o600))
		wantFailure(restore(file, bad.flags...), bad.status, bad.pattern)
		wantMissing(t, m.Dir)
	}

	// interrupt freezes a restore that is writing, and tries another if that one was too quick.
	interrupt := func(signal syscall.Signal) (p *harness.Process) {
		harness.Eventually(t, "a restore to be caught writing", func() error {
			harness.Check(t, "removing the directory", os.RemoveAll(m.Dir))
			for p = restore(path); !p.Exited(); time.Sleep(time.Millisecond) {
				if _, err := os.Stat(m.StoreFolder()); err == nil {
					break
				}
			}
			p.Signal(syscall.SIGSTOP)
			defer p.Signal(syscall.SIGCONT)
			if _, err := os.Stat(m.CheckpointFile()); err == nil {
				p.Kill()
				return errors.New("it had finished")
			}
			p.Signal(signal)
			return nil
		})
		return p
	}
	wantFailure(interrupt(syscall.SIGINT), exitRefused, "nothing was restored")
	wantMissing(t, m.Dir)
	interrupt(syscall.SIGKILL).Wait()
	wantRefusal(t, m, exitRefused, "interrupted restore")

	wantEqual(t, "exit status of the next restore", restore(path).Wait(), 0)
	before := listing(t, m.Dir)
	wantFailure(restore(path), exitRefused, "not empty")
	wantEqual(t, "directory after a refused restore", listing(t, m.Dir), before)
	m.Restart()
	wantHoldings(t, "after the second restore", holdingsOf(t, m, compacted), holdingsOf(t, origin, compacted))
}
