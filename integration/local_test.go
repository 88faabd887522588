package integration

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func TestLocalServesUntilInterruptedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	temporary := t.TempDir()
	cmd := harness.Subject(t).Command("local", "--members", "3", "--port", "0")
	cmd.Env = append(cmd.Env, "TMPDIR="+temporary)
	local := harness.Spawn(t, cmd)
	local.AwaitOutput("put greeting hello")

	printed := regexp.MustCompile(`Endpoints +(\S+)\nStatus page +\S+/ui/\n`).FindStringSubmatch(local.Stdout.String())
	if printed == nil {
		t.Fatalf("it printed %s", &local.Stdout)
	}
	endpoints := strings.Split(printed[1], ",")
	wantEqual(t, "endpoints", len(endpoints), 3)
	for i, endpoint := range endpoints {
		put, err := harness.Dial(t, strings.TrimPrefix(endpoint, "http://")).Put(harness.Context(t), &pb.PutRequest{Key: []byte("key")})
		harness.Check(t, "putting", err)
		wantEqual(t, "revision", put.Header.Revision, int64(2+i))
	}

	local.Signal(syscall.SIGINT)
	wantEqual(t, "exit status", local.Wait(), 0)
	wantEqual(t, "the log", local.Stderr.String(), "")
	left, err := os.ReadDir(temporary)
	harness.Check(t, "listing the temporary directory", err)
	wantEqual(t, "files left", len(left), 0)
}
