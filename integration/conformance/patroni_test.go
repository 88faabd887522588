//go:build linux

package conformance

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	// nobody runs PostgreSQL if the test's own user is root, whom it refuses.
	nobody    = 65534
	leaderKey = "/service/judged/leader"
	leaderTTL = 20 * time.Second
)

// patroniConfig takes the name, the two addresses, the directories of the node and of PostgreSQL's
// programs, the TTL in seconds, and the settings for etcd.
const patroniConfig = `
scope: judged
name: %[1]s
restapi: {listen: "%[2]s", connect_address: "%[2]s"}
etcd3: {%[7]s}
bootstrap:
  dcs: {ttl: %[6]d, loop_wait: 2, retry_timeout: 9}
  initdb: [no-sync, {locale: C}, {auth: trust}]
postgresql:
  listen: "%[3]s"
  connect_address: "%[3]s"
  data_dir: %[4]s/data
  pgpass: %[4]s/pgpass
  bin_dir: %[5]s
  authentication: {superuser: {username: postgres}, replication: {username: replicator}}
  parameters: {unix_socket_directories: "", fsync: "off"}
  basebackup: [{checkpoint: fast}, no-sync]
watchdog: {mode: "off"}
`

func TestPatroni(t *testing.T) {
	root := unpack(t, "patroni.debs")
	t.Run("plain", func(t *testing.T) {
		t.Parallel()
		cluster := harness.Start(t, harness.Subject(t), 3)
		testFailover(t, root, cluster, "")
	})
	t.Run("tls-and-auth", func(t *testing.T) {
		t.Parallel()
		authority := harness.NewAuthority(t)
		cluster := harness.Configure(t, harness.Subject(t), 3)
		cluster.Secure(authority)
		cluster.StartAll()
		enableAuth(t, cluster.Leader().Client())
		// With auth on, the gateway refuses a certificate that has a common name.
		own := authority.Issue("", "127.0.0.1")
		testFailover(t, root, cluster, fmt.Sprintf("protocol: https, username: patroni, password: secret, cacert: %s, cert: %s, key: %s",
			publish(t, authority.CertFile), publish(t, own.CertFile), publish(t, own.KeyFile)))
	})
}

func testFailover(t *testing.T, root string, cluster *harness.Cluster, settings string) {
	settings = fmt.Sprintf("hosts: %q, %s", cluster.Endpoints(), settings)
	primary, replica := startPatroni(t, root, "a", settings), startPatroni(t, root, "b", settings)
	dead := cluster.Leader()
	client := cluster.Except(dead)[0].Client()
	elected := awaitLeaderKey(t, client)
	if string(elected.Value) == replica.name {
		primary, replica = replica, primary
	}
	primary.awaitRole("primary")
	replica.awaitRole("replica")
	primary.awaitQuery("create table t as select 'before' as note", "SELECT 1")
	replica.awaitQuery("select note from t", "before")

	// The key outlives its TTL only if Patroni goes on renewing it through the survivors.
	dead.Kill()
	time.Sleep(leaderTTL + 5*time.Second)
	if now := awaitLeaderKey(t, client); now.CreateRevision != elected.CreateRevision {
		t.Fatalf("the loss of our leader changed Patroni's from %v to %v", elected, now)
	}
	replica.awaitRole("replica")

	primary.crash()
	crashed := time.Now()
	replica.awaitRole("primary")
	t.Logf("the replica was promoted %v after the primary's crash", time.Since(crashed).Round(time.Second))
	if now := awaitLeaderKey(t, client); string(now.Value) != replica.name {
		t.Fatalf("the leader key is %v, want %s", now, replica.name)
	}
	replica.awaitQuery("insert into t values ('after')", "INSERT 0 1")
	replica.awaitQuery("select string_agg(note, ' ' order by note) from t", "after before")
}

// enableAuth gives the user "patroni" its own prefix and nothing else.
func enableAuth(t *testing.T, client *clientv3.Client) {
	ctx := harness.Context(t)
	check := func(_ any, err error) { harness.Check(t, "setting up auth", err) }
	for _, name := range []string{"root", "patroni"} {
		check(client.UserAdd(ctx, name, "secret"))
		check(client.RoleAdd(ctx, name))
		check(client.UserGrantRole(ctx, name, name))
	}
	check(client.RoleGrantPermission(ctx, "patroni", "/service/", "/service0", clientv3.PermissionType(clientv3.PermReadWrite)))
	check(client.AuthEnable(ctx))
}

// publish returns the path of a copy that every user may read.
func publish(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	harness.Check(t, "reading "+path, err)
	copied := filepath.Join(publicDir(t), filepath.Base(path))
	harness.Check(t, "copying "+path, os.WriteFile(copied, data, 0o644))
	return copied
}

func awaitLeaderKey(t *testing.T, client *clientv3.Client) (kv *mvccpb.KeyValue) {
	t.Helper()
	harness.Eventually(t, "Patroni's leader key", func() error {
		response, err := client.Get(harness.Context(t), leaderKey)
		if err != nil {
			return err
		}
		if len(response.Kvs) == 0 {
			return errors.New("there is none")
		}
		kv = response.Kvs[0]
		return nil
	})
	return kv
}

// patroni is one Patroni and its PostgreSQL.
type patroni struct {
	t                   *testing.T
	name                string
	root, programs, dir string
	api, database       string
	process             *harness.Process
}

func startPatroni(t *testing.T, root, name, settings string) *patroni {
	p := &patroni{
		t: t, name: name, root: root, programs: only(t, root+"/usr/lib/postgresql/*/bin"), dir: publicDir(t),
		api: harness.ReserveAddress(t), database: harness.ReserveAddress(t),
	}
	config := filepath.Join(p.dir, "patroni.yml")
	text := fmt.Sprintf(patroniConfig, name, p.api, p.database, p.dir, p.programs, leaderTTL/time.Second, settings)
	harness.Check(t, "writing Patroni's settings", os.WriteFile(config, []byte(text), 0o644))

	cmd := p.command(root+"/usr/bin/python3", root+"/usr/bin/patroni", config)
	if os.Geteuid() == 0 {
		harness.Check(t, "giving a directory away", os.Chown(p.dir, nobody, nobody))
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	log, err := os.Create(filepath.Join(t.TempDir(), "patroni.log"))
	harness.Check(t, "making Patroni's log", err)
	cmd.Stdout, cmd.Stderr = log, log
	p.process = harness.Spawn(t, cmd)
	t.Cleanup(func() {
		p.crash()
		_ = log.Close()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the end of the log of Patroni %s:\n%s", name, text[max(0, len(text)-6000):])
		}
	})
	return p
}

// command finds its libraries among the unpacked packages, and takes no setting from the caller.
func (p *patroni) command(program string, args ...string) *exec.Cmd {
	cmd := harness.Program(program).Command(args...)
	cmd.Dir = p.dir
	cmd.Env = []string{
		"PATH=/usr/bin:/bin", "HOME=" + p.dir, "PYTHONHOME=" + p.root + "/usr",
		"LD_LIBRARY_PATH=" + only(p.t, p.root+"/usr/lib/*-linux-gnu") + ":" + only(p.t, p.root+"/lib/*-linux-gnu"),
	}
	return cmd
}

// crash leaves neither Patroni nor PostgreSQL the time to say goodbye.
func (p *patroni) crash() {
	p.process.Kill()
	// PostgreSQL is no child of Patroni's. It removes this file as it exits.
	pidFile := filepath.Join(p.dir, "data/postmaster.pid")
	text, _ := os.ReadFile(pidFile)
	first, _, _ := strings.Cut(string(text), "\n")
	if pid, err := strconv.Atoi(first); err == nil && pid > 0 && syscall.Kill(pid, syscall.SIGQUIT) == nil {
		for deadline := time.Now().Add(harness.Timeout); err == nil && time.Now().Before(deadline); _, err = os.Stat(pidFile) {
			time.Sleep(20 * time.Millisecond)
		}
	}
}

func (p *patroni) awaitRole(role string) {
	p.t.Helper()
	harness.Eventually(p.t, p.name+" to be the "+role, func() error {
		if p.process.Exited() {
			p.t.Fatalf("Patroni %s exited", p.name)
		}
		return probe("http://" + p.api + "/" + role)
	})
}

// awaitQuery repeats a statement until it succeeds, since a replica lags, and a promotion takes a moment.
func (p *patroni) awaitQuery(statement, want string) {
	p.t.Helper()
	host, port, err := net.SplitHostPort(p.database)
	harness.Check(p.t, "splitting an address", err)
	var got []byte
	harness.Eventually(p.t, statement, func() error {
		got, err = p.command(p.programs+"/psql", "--host="+host, "--port="+port, "--username=postgres", "--no-align", "--tuples-only", "--command="+statement).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w: %s", err, got)
		}
		return nil
	})
	if strings.TrimSpace(string(got)) != want {
		p.t.Fatalf("%s on %s gave %q, want %q", statement, p.name, got, want)
	}
}
