package integration

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	exitRefused = 1
	exitUsage   = 2
)

// configure returns a lone member that has not started.
func configure(t *testing.T, flags ...string) *harness.Member {
	return harness.Configure(t, harness.Subject(t), 1, flags...).Members[0]
}

// listing describes everything under dir, and is empty if dir does not exist.
func listing(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		var content []byte
		if err == nil && info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		}
		if err == nil {
			files[path] = fmt.Sprintf("%v %v %x", info.Mode(), info.ModTime(), sha256.Sum256(content))
		}
		return err
	})
	if len(files) > 0 || !errors.Is(err, fs.ErrNotExist) {
		harness.Check(t, "listing the data directory", err)
	}
	return files
}

// wantRefusal requires a start to fail with one line that matches every pattern, and to leave the
// data directory as it was.
func wantRefusal(t *testing.T, m *harness.Member, status int, patterns ...string) {
	t.Helper()
	dir := m.Flags["--data-dir"]
	before := listing(t, dir)
	wantOneLine(t, m.Attempt(), status, patterns...)
	wantEqual(t, "data directory after the refusal", listing(t, dir), before)
}

func wantOneLine(t *testing.T, process *harness.Process, status int, patterns ...string) {
	t.Helper()
	got := process.Wait()
	output := process.Stderr.String()
	if got != status || strings.Count(output, "\n") != 1 || process.Stdout.String() != "" {
		t.Errorf("got exit status %d, stdout %q and stderr %q, want status %d and one line on stderr", got, &process.Stdout, output, status)
	}
	for _, pattern := range patterns {
		match(t, output, pattern)
	}
}

func TestRefusesBadFlags(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{
		"--no-such-flag=1",
		"--heartbeat-interval=soon",
		"--election-timeout=100",
		"--log-level=loud",
		"--max-txn-ops=-1",
		"--listen-client-urls=nonsense",
		"--listen-peer-urls=ftp://127.0.0.1:1",
		"--initial-cluster-state=maybe",
		"--initial-cluster=nonsense",
		"--name=stranger",
		"--region-merge-bytes=100000000",
	} {
		t.Run(flag, func(t *testing.T) {
			name, _, _ := strings.Cut(flag, "=")
			wantRefusal(t, configure(t, flag), exitUsage, name)
		})
	}
}

func TestRefusesABusyPort(t *testing.T) {
	t.Parallel()
	m := configure(t)
	for _, address := range []string{m.ClientAddress, m.PeerAddress} {
		listener, err := net.Listen("tcp", address)
		harness.Check(t, "occupying a port", err)
		wantRefusal(t, m, exitRefused, regexp.QuoteMeta(address), "in use")
		harness.Check(t, "freeing the port", listener.Close())
	}
}

func TestRefusesADirectoryInUse(t *testing.T) {
	owner := start(t, 1).Members[0]
	put(t, owner, "key", "value")
	// Paused, the owner holds its lock and changes nothing.
	owner.Pause()
	wantRefusal(t, configure(t, "--data-dir="+owner.Dir), exitRefused, regexp.QuoteMeta(owner.Dir), "in use")
	owner.Resume()
	wantEqual(t, "the owner's next revision", put(t, owner, "key", "value"), firstWrite+1)
}

func TestRefusesANewerFormat(t *testing.T) {
	m := start(t, 1).Members[0]
	put(t, m, "key", "value")
	wantEqual(t, "exit status after SIGTERM", m.Terminate(), 0)

	path := m.MemberPath("hmetcd.json")
	original, err := os.ReadFile(path)
	harness.Check(t, "reading the format", err)
	var fields map[string]json.RawMessage
	harness.Check(t, "reading the format", json.Unmarshal(original, &fields))
	fields["format"] = json.RawMessage("9999")
	newer, err := json.Marshal(fields)
	harness.Check(t, "raising the format", errors.Join(err, os.WriteFile(path, newer, 0o600)))
	wantRefusal(t, m, exitRefused, regexp.QuoteMeta(m.Dir), `format.*\b9999\b`)

	harness.Check(t, "restoring the format", os.WriteFile(path, original, 0o600))
	m.Restart()
	wantEqual(t, "value after a restart", string(get(t, m, "key").GetValue()), "value")
}

func TestRefusesADirectoryOfRealEtcd(t *testing.T) {
	t.Parallel()
	etcd := harness.Start(t, harness.Etcd(t), 1).Members[0]
	put(t, etcd, "key", "value")
	etcd.Terminate()
	wantRefusal(t, configure(t, "--data-dir="+etcd.Dir), exitRefused, regexp.QuoteMeta(etcd.Dir), `\betcd\b`)
}

// wantFailure is for faults that a member finds only after it has begun to log.
func wantFailure(t *testing.T, m *harness.Member, text string) {
	t.Helper()
	process := m.Attempt()
	if status := process.Wait(); status != exitRefused || !strings.Contains(process.Stderr.String(), text) {
		t.Errorf("got exit status %d, want %d and a mention of %q in:\n%s", status, exitRefused, text, &process.Stderr)
	}
}

func TestRefusesADamagedWAL(t *testing.T) {
	const target = "the value whose record is damaged"
	m := start(t, 1).Members[0]
	put(t, m, "target", target)
	// With records synced after it, the damage cannot pass for a torn last write.
	for i := range 20 {
		put(t, m, "later", fmt.Sprint(i))
	}
	m.Kill()

	segments, err := filepath.Glob(filepath.Join(m.WALFolder(), "*"))
	harness.Check(t, "listing the WAL", err)
	for _, segment := range segments {
		content, err := os.ReadFile(segment)
		harness.Check(t, "reading the WAL", err)
		if at := bytes.Index(content, []byte(target)); at >= 0 {
			content[at] ^= 1
			harness.Check(t, "damaging the WAL", os.WriteFile(segment, content, 0o600))
			wantFailure(t, m, filepath.Base(segment))
			return
		}
	}
	t.Fatalf("none of %v holds an acknowledged write", segments)
}

func TestRefusesAMemberWithoutItsWAL(t *testing.T) {
	m := start(t, 1).Members[0]
	put(t, m, "key", "value")
	m.Kill()
	wal := m.WALFolder()
	harness.Check(t, "removing the WAL", os.RemoveAll(wal))
	wantFailure(t, m, wal)
}

// A member that came back empty would have forgotten its votes and its acknowledgements.
func TestRefusesAWipedMember(t *testing.T) {
	c := start(t, 3)
	wiped := c.Except(c.Leader())[0]
	put(t, wiped, "key", "value")
	wiped.Kill()
	harness.Check(t, "wiping", os.RemoveAll(wiped.Dir))
	// A refusal must leave nothing behind that lets the next start through.
	for range 2 {
		wantFailure(t, wiped, "has already been bootstrapped")
	}
	put(t, c.Leader(), "key", "still serving")
}

func TestRefusesAPeerOfAnotherCluster(t *testing.T) {
	t.Parallel()
	c := harness.Configure(t, harness.Subject(t), 3)
	stranger := c.Members[2]
	stranger.Flags["--initial-cluster-token"] += "-other"
	// Whether it exits or keeps knocking is the stranger's affair.
	stranger.Attempt()
	for _, m := range c.Except(stranger) {
		m.Start()
	}
	for _, m := range c.Except(stranger) {
		m.AwaitReady()
	}
	leader := c.Leader()
	put(t, leader, "key", "value")

	// Were the stranger counted, the leader would keep its quorum.
	for _, m := range c.Except(stranger) {
		if m != leader {
			m.Kill()
		}
	}
	awaitNoLeader(t, leader)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	if seen, _ := stranger.Range(ctx, &pb.RangeRequest{Key: []byte("key"), Serializable: true}); seen.GetCount() != 0 {
		t.Errorf("the stranger was sent the cluster's data: %v", seen)
	}
}
