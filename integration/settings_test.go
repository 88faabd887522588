package integration

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func TestEveryFlagInEtcdsHelpIsKnown(t *testing.T) {
	t.Parallel()
	help, err := harness.Etcd(t).Command("--help").Output()
	harness.Check(t, "asking etcd for help", err)
	flags := regexp.MustCompile(`(?m)^\s+-(-[a-z][a-z0-9-]+)`).FindAllStringSubmatch(string(help), -1)
	if len(flags) < 100 {
		t.Fatalf("found only %v", flags)
	}
	var args []string
	for _, flag := range flags {
		args = append(args, flag[1]+"=0", "-"+flag[1]+"=0")
	}
	if out, err := harness.Subject(t).Command(append(args, "-version")...).CombinedOutput(); err != nil || !strings.HasPrefix(string(out), "etcd Version: ") {
		t.Fatalf("got %s, %v", out, err)
	}
}

// socketDir has a short path, as a socket's must be.
func socketDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "s") //nolint:usetesting // The test's own has the test's long name in it.
	harness.Check(t, "making a directory", err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func TestEveryWayOfGivingSettingsMakesTheSameServer(t *testing.T) {
	t.Parallel()
	m := harness.Configure(t, harness.Subject(t), 1, "--max-txn-ops=1", "--heartbeat-interval=20", "--election-timeout=200").Members[0]
	var clean string
	var environ []string
	for flag, value := range m.Flags {
		clean += flag[2:] + ": " + value + "\n"
		environ = append(environ, "ETCD_"+strings.ToUpper(strings.ReplaceAll(flag[2:], "-", "_"))+"="+value)
	}
	observe := func() *pb.MemberListResponse {
		m.Restart()
		members, err := m.MemberList(harness.Context(t), &pb.MemberListRequest{Linearizable: true})
		harness.Check(t, "listing the members", err)
		get := harness.RangeOp(&pb.RangeRequest{Key: zero})
		_, err = m.Txn(harness.Context(t), &pb.TxnRequest{Success: []*pb.RequestOp{get, get}})
		wantError(t, "a transaction of two", err, rpctypes.ErrGRPCTooManyOps)
		m.Kill()
		_, err = os.Stat(m.Dir)
		harness.Check(t, "finding the data directory", err)
		harness.Check(t, "removing the data directory", os.RemoveAll(m.Dir))
		members.Header.RaftTerm = 0
		return members
	}
	want := observe()
	m.Flags, m.Env = nil, environ
	wantEqual(t, "by variables", observe(), want)

	path := filepath.Join(t.TempDir(), "etcd.yml")
	m.Flags, m.Env = map[string]string{"-config-file": path, "--max-txn-ops": "9"}, nil
	for name, text := range map[string]string{
		"a clean file":      clean,
		"Windows line ends": strings.ReplaceAll(clean, "\n", "\r\n"),
		"a byte-order mark": "\ufeff" + clean,
		"trailing commas":   regexp.MustCompile(`http://\S+`).ReplaceAllString(clean, "$0,"),
	} {
		harness.Check(t, "writing the file", os.WriteFile(path, []byte(text), 0o600))
		wantEqual(t, "by "+name, observe(), want)
	}
}

func TestAClusterOnUnixSocketsTellsSystemd(t *testing.T) {
	t.Parallel()
	dir := socketDir(t)
	systemd, err := net.ListenPacket("unixgram", filepath.Join(dir, "notify"))
	harness.Check(t, "standing in for systemd", err)
	defer func() { _ = systemd.Close() }()

	c := harness.Configure(t, harness.Subject(t), 2, fmt.Sprintf("--initial-cluster=m0=unix://%s/m0-peer,m1=unix://%[1]s/m1-peer", dir))
	for _, m := range c.Members {
		m.ClientAddress = "unix://" + filepath.Join(dir, m.Name)
		m.Stubs = harness.Dial(t, m.ClientAddress)
		m.Flags["--listen-client-urls"], m.Flags["--advertise-client-urls"] = m.ClientAddress, m.ClientAddress
		m.Flags["--listen-peer-urls"], m.Flags["--initial-advertise-peer-urls"] = m.ClientAddress+"-peer", m.ClientAddress+"-peer"
	}
	m := c.Members[0]
	m.Env = []string{"NOTIFY_SOCKET=" + systemd.LocalAddr().String()}
	m.Start()
	c.Members[1].Start()
	harness.Check(t, "setting a deadline", systemd.SetDeadline(time.Now().Add(harness.Timeout)))
	message := make([]byte, 100)
	if n, _, err := systemd.ReadFrom(message); string(message[:n]) != "READY=1" || m.Logged("ready to serve client requests") != 1 {
		t.Fatalf("got %q, %v", message[:n], err)
	}

	put(t, m, "k", "v")
	m.Kill() // This leaves its sockets behind.
	m.Restart()
	if kv := get(t, m, "k"); string(kv.GetValue()) != "v" || len(c.Regions()) != 1 {
		t.Errorf("got %v", kv)
	}
}

func TestCommandsAndStoresLogIn(t *testing.T) {
	c := start(t, 1, "--region-replicas=1", "--bcrypt-cost=4")
	// As for etcdctl, a user does no harm before auth is on.
	store := c.ConfigureStore("s")
	c.Run("store", "add", "s", "--peer-urls", "http://"+store.PeerAddress, "--user=root:a:b")
	client, ctx := c.Members[0].Client(), harness.Context(t)
	_, rootErr := client.UserAdd(ctx, "root", "a:b")
	_, appErr := client.UserAdd(ctx, "app", "p")
	_, grantErr := client.UserGrantRole(ctx, "root", "root")
	_, enableErr := client.AuthEnable(ctx)
	harness.Check(t, "turning auth on", errors.Join(rootErr, appErr, grantErr, enableErr))

	for user, want := range map[string]string{"": "auth is on; give --user", "root:wrong": "invalid user ID or password", "app:p": "permission denied"} {
		if _, err := c.Try("region", "split", "k", "--user="+user); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "cluster is up") {
			t.Errorf("as %q: got %v", user, err)
		}
	}
	c.Run("region", "split", "k", "--user=root", "--password=a:b")

	store.Env = []string{"ETCD_USER=root:a:b"}
	store.Start()
	harness.Eventually(t, "the store to be up", func() error {
		if out := c.Run("store", "list", "--user=root:a:b"); !regexp.MustCompile(`store +up`).MatchString(out) {
			return errors.New(out)
		}
		return nil
	})
}
