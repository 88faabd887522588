package integration

import (
	"os"
	"path/filepath"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const inNamespace = "HMETCD_TEST_IN_NAMESPACE"

// The default ports may belong to a real etcd on this machine, so the test runs itself again in a
// network namespace of its own.
func TestServesWithNoArguments(t *testing.T) {
	t.Parallel()
	if os.Getenv(inNamespace) == "" {
		rerunInNamespace(t)
		return
	}
	harness.Check(t, "raising the loopback interface", harness.RaiseLoopback())
	cmd := harness.Subject(t).Command()
	cmd.Dir = t.TempDir()
	server := harness.Spawn(t, cmd)
	client := harness.Dial(t, "127.0.0.1:2379")
	harness.Eventually(t, "the default port to serve", func() error {
		if server.Exited() {
			t.Fatalf("the server exited:\n%s", &server.Stderr)
		}
		_, err := client.Put(harness.Context(t), &pb.PutRequest{Key: []byte("key")})
		return err
	})

	list, err := client.MemberList(harness.Context(t), &pb.MemberListRequest{Linearizable: true})
	harness.Check(t, "listing members", err)
	wantEqual(t, "members", list.Members, []*pb.Member{{
		ID: list.Header.MemberId, Name: "default", PeerURLs: []string{"http://localhost:2380"}, ClientURLs: []string{"http://localhost:2379"},
	}})
	_, err = os.Stat(filepath.Join(cmd.Dir, "default.etcd"))
	harness.Check(t, "finding the default data directory", err)
}

func rerunInNamespace(t *testing.T) {
	self, err := os.Executable()
	harness.Check(t, "finding the test binary", err)
	probe := harness.Program(self).Command("-test.list=^$")
	harness.Isolate(probe.SysProcAttr)
	if err := probe.Run(); err != nil {
		t.Skipf("this system grants no network namespace: %v", err)
	}

	cmd := harness.Program(self).Command("-test.run=^" + t.Name() + "$")
	harness.Isolate(cmd.SysProcAttr)
	cmd.Env = append(cmd.Env, inNamespace+"=1", "HMETCD_BINARY="+string(harness.Subject(t)))
	if child := harness.Spawn(t, cmd); child.Wait() != 0 {
		t.Errorf("in the namespace:\n%s%s", &child.Stdout, &child.Stderr)
	}
}
