//go:build linux

package conformance

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	objectCount = 500
	pageSize    = 40
	adminToken  = "conformance"
)

// Without its watch cache, kube-apiserver passes every page and every watch on to us.
func TestAPIServer(t *testing.T) {
	t.Run("cached", func(t *testing.T) { testAPIServer(t, "--watch-cache=true") })
	t.Run("uncached", func(t *testing.T) { testAPIServer(t, "--watch-cache=false") })
}

func testAPIServer(t *testing.T, cacheFlag string) {
	authority := harness.NewAuthority(t)
	cluster := startAsKubeadm(t, authority)
	k := startAPIServer(t, authority, cluster, cacheFlag)

	// Once the watch has shown this object, it must show everything that follows.
	k.run("create", "configmap", "first")
	watch := harness.Spawn(t, k.command("get", "configmaps", "--watch", "--output-watch-events", `--output=jsonpath={.type} {.object.metadata.name}{"\n"}`))
	watch.AwaitOutput("ADDED first\n")

	names, manifest := writeConfigMaps(t)
	dead := k.runThroughKill(cluster, "create", "--filename="+manifest)
	if missing := objectCount - len(k.list()); missing > 0 {
		k.run("apply", "--filename="+manifest, "--selector=batch,name notin ("+strings.Join(k.list(), ",")+")")
	}
	if listed := k.list(); !slices.Equal(listed, names) {
		t.Fatalf("listed %q, want %q", listed, names)
	}
	k.run("label", "configmap", "first", "changed=yes")

	dead.Restart()
	awaitProbes(t, dead)
	k.runThroughKill(cluster, "delete", "configmaps", "--selector=batch", "--wait=false")
	k.run("delete", "configmaps", "--selector=batch")
	if listed := k.list(); len(listed) != 0 {
		t.Fatalf("listed %q after deleting them", listed)
	}
	k.run("delete", "configmap", "first")

	watch.AwaitOutput("DELETED first\n")
	want := []string{"ADDED first", "MODIFIED first", "DELETED first"}
	for _, name := range names {
		want = append(want, "ADDED "+name, "DELETED "+name)
	}
	got := strings.Split(strings.TrimSpace(watch.Stdout.String()), "\n")
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("the watch showed %d events, want each of %d once: %q", len(got), len(want), got)
	}

	harness.Eventually(t, "kube-apiserver to compact", func() error {
		_, err := cluster.Leader().Range(harness.Context(t), &pb.RangeRequest{Key: []byte("any"), Revision: 2})
		if !errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
			return fmt.Errorf("reading revision 2 gave the error %w", err)
		}
		return nil
	})
	k.run("get", "--raw=/readyz")
}

// startAsKubeadm starts three members with the flags of kubeadm's static pod.
func startAsKubeadm(t *testing.T, authority *harness.Authority) *harness.Cluster {
	cluster := harness.Configure(t, harness.Subject(t), 3,
		"--snapshot-count=10000", "--watch-progress-notify-interval=5s", "--feature-gates=InitialCorruptCheck=true")
	cluster.Secure(authority)
	for _, m := range cluster.Members {
		m.Flags["--listen-client-urls"] += ",https://" + harness.ReserveAddress(t)
		m.Flags["--listen-metrics-urls"] = "http://" + harness.ReserveAddress(t)
	}
	cluster.StartAll()
	for _, m := range cluster.Members {
		awaitProbes(t, m)
	}
	return cluster
}

// awaitProbes asks what the kubelet would.
func awaitProbes(t *testing.T, m *harness.Member) {
	t.Helper()
	for _, path := range []string{"/livez", "/readyz"} {
		harness.Eventually(t, path+" of "+m.Name, func() error { return probe(m.Flags["--listen-metrics-urls"] + path) })
	}
}

func probe(url string) error {
	response, err := (&http.Client{Timeout: harness.Timeout}).Get(url)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return err
}

// kubectl runs the real tool against one kube-apiserver.
type kubectl struct {
	t       *testing.T
	program harness.Program
	flags   []string
}

func startAPIServer(t *testing.T, authority *harness.Authority, cluster *harness.Cluster, flags ...string) kubectl {
	programs, dir, address := installed(t, "kubernetes/bin"), t.TempDir(), harness.ReserveAddress(t)
	host, port, err := net.SplitHostPort(address)
	harness.Check(t, "splitting an address", err)
	tokens := filepath.Join(dir, "tokens.csv")
	harness.Check(t, "writing the tokens", os.WriteFile(tokens, []byte(adminToken+",admin,1,system:masters\n"), 0o600))
	serving, client, accounts := authority.Issue("kube-apiserver", host), authority.Issue("kube-apiserver-etcd-client"), authority.Issue("accounts")

	server := harness.Spawn(t, harness.Program(filepath.Join(programs, "kube-apiserver")).Command(append(flags,
		"--etcd-servers=https://"+strings.ReplaceAll(cluster.Endpoints(), ",", ",https://"),
		"--etcd-cafile="+authority.CertFile, "--etcd-certfile="+client.CertFile, "--etcd-keyfile="+client.KeyFile,
		"--etcd-compaction-interval=20s",
		"--bind-address="+host, "--advertise-address="+host, "--secure-port="+port, "--endpoint-reconciler-type=none",
		"--tls-cert-file="+serving.CertFile, "--tls-private-key-file="+serving.KeyFile,
		"--token-auth-file="+tokens, "--authorization-mode=Node,RBAC",
		"--service-account-issuer=conformance", "--service-account-key-file="+accounts.CertFile,
		"--service-account-signing-key-file="+accounts.KeyFile, "--service-cluster-ip-range=10.96.0.0/24",
	)...))
	t.Cleanup(func() {
		if log := server.Stderr.String(); t.Failed() {
			t.Logf("the end of kube-apiserver's log:\n%s", log[max(0, len(log)-6000):])
		}
	})

	k := kubectl{t, harness.Program(filepath.Join(programs, "kubectl")), []string{
		"--kubeconfig=" + os.DevNull, "--cache-dir=" + dir, "--namespace=default",
		"--server=https://" + address, "--certificate-authority=" + authority.CertFile, "--token=" + adminToken,
	}}
	for _, path := range []string{"/readyz", "/api/v1/namespaces/default"} {
		harness.Eventually(t, "kube-apiserver to serve "+path, func() error {
			if server.Exited() {
				t.Fatal("kube-apiserver exited")
			}
			if out, err := k.command("get", "--raw="+path).CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, out)
			}
			return nil
		})
	}
	return k
}

func (k kubectl) command(args ...string) *exec.Cmd {
	return k.program.Command(slices.Concat(k.flags, args)...)
}

func (k kubectl) run(args ...string) string {
	k.t.Helper()
	return output(k.t, k.command(args...))
}

// list pages through the batch, and returns its names.
func (k kubectl) list() []string {
	k.t.Helper()
	// At this verbosity kubectl logs each request's URL.
	process := harness.Spawn(k.t, k.command("get", "configmaps", "--selector=batch", "--v=6",
		fmt.Sprint("--chunk-size=", pageSize), "--output=jsonpath={.items[*].metadata.name}"))
	if process.Wait() != 0 {
		k.t.Fatalf("listing: %s", &process.Stderr)
	}
	names := strings.Fields(process.Stdout.String())
	if pages := 1 + strings.Count(process.Stderr.String(), "continue="); pages*pageSize < len(names) {
		k.t.Fatalf("%d objects came in only %d pages", len(names), pages)
	}
	return names
}

// runThroughKill kills the leader during a command that writes each object of the batch in turn.
// Only a write that was on its way to the dead member may fail. It returns that member.
func (k kubectl) runThroughKill(cluster *harness.Cluster, args ...string) *harness.Member {
	k.t.Helper()
	leader := cluster.Leader()
	process := harness.Spawn(k.t, k.command(args...))
	process.AwaitOutput("object-010")
	leader.Kill()
	before := strings.Count(process.Stdout.String(), "\n")
	process.Wait()
	done := strings.Count(process.Stdout.String(), "\n")
	k.t.Logf("%s: %d objects before the kill, %d after it, %d failed\n%s", args[0], before, done-before, objectCount-done, &process.Stderr)
	if done == before || done < objectCount-1 {
		k.t.Fatal("want some after the kill, and at most one failure")
	}
	return leader
}

func writeConfigMaps(t *testing.T) (names []string, path string) {
	var manifest strings.Builder
	for i := range objectCount {
		name := fmt.Sprintf("object-%03d", i)
		names = append(names, name)
		fmt.Fprintf(&manifest, "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, labels: {batch: one, name: %[1]s}}\ndata: {text: %s}\n",
			name, strings.Repeat("x", 1000))
	}
	path = filepath.Join(t.TempDir(), "objects.yaml")
	harness.Check(t, "writing the objects", os.WriteFile(path, []byte(manifest.String()), 0o600))
	return names, path
}
