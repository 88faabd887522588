package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const ready = "ready to serve client requests"

func (p *process) connect(t *testing.T) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(p.await(t, ready)[0], grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { must(t, conn.Close()) })
	return conn
}

func (p *process) wantRefusal(t *testing.T, status int, want string) {
	t.Helper()
	text := p.wantExit(t, status)
	if !strings.Contains(text, want) || strings.Count(text, "\n") != 1 || p.stdout.Len() > 0 {
		t.Errorf("want one line with %q; got %q and %q", want, text, &p.stdout)
	}
}

func entries(t *testing.T, dir string) (paths []string) {
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	}))
	return paths
}

func TestVersion(t *testing.T) {
	p := start(t, t.TempDir(), "--version")
	p.wantExit(t, 0)
	if !strings.HasPrefix(p.stdout.String(), "etcd Version: 3.7.4\nhmetcd Version: ") {
		t.Fatalf("got %q", &p.stdout)
	}
}

func TestARefusalIsOneLineAndWritesNothing(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(dir, "theirs", "member", "snap"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "theirs", "member", "snap", "db"), nil, 0o600))
	before := entries(t, dir)
	busy := "http://" + occupy(t).Addr().String()
	for _, c := range []struct {
		arg    string
		status int
		want   string
	}{
		{"--no-such\nflag", 2, "unknown flag: --no-such flag; see hmetcd --help"},
		{"--name", 2, "needs an argument"},
		{"stray", 2, `unexpected argument "stray"`},
		{"--election-timeout=1s", 2, "invalid --election-timeout"},
		{"-config-file=missing.yml", 2, `cannot read the configuration file "missing.yml"`},
		{"--log-outputs=theirs", 1, "change --log-outputs"},
		{"--peer-client-key-file=k", 2, "go together"},
		{"--initial-cluster=b=" + busy, 2, `no member named "a"`},
		{"--listen-client-urls=" + busy, 1, "stop what is using it or change --listen-client-urls"},
		{"--listen-peer-urls=" + busy, 1, "stop what is using it or change --listen-peer-urls"},
		{"--data-dir=theirs", 1, "written by etcd"},
	} {
		start(t, dir, c.arg).wantRefusal(t, c.status, c.want)
		if after := entries(t, dir); !slices.Equal(before, after) {
			t.Fatalf("%s left %v", c.arg, after)
		}
	}
}

func TestBadRegionAndStoreCommandLines(t *testing.T) {
	// Nothing may be sent, and nothing would answer.
	silent := "--endpoints=" + occupy(t).Addr().String()
	for line, want := range map[string]string{
		"region":                                        "missing a command; see hmetcd region --help",
		"region lsit -w json":                           `unknown command "lsit"`,
		"region list extra":                             `unexpected argument "extra"; see hmetcd region list --help`,
		"region list -w yaml":                           "use table or json",
		"region list --endpoints=host":                  "invalid --endpoints",
		"region list --command-timeout=0":               "use a positive duration",
		"region split":                                  "missing KEY",
		"region split --hex abc":                        "two hexadecimal digits",
		"region merge 1":                                "missing TARGET",
		"region merge 1 b":                              `"b" is not a region's ID`,
		"region move 1 --from a":                        "both --from and --to",
		"store add s":                                   "invalid --peer-urls",
		"store add \xff --peer-urls=http://127.0.0.1:1": "UTF-8",
		"store remove":                                  "missing NODE",
	} {
		cmd := newCommand()
		cmd.SetArgs(append(strings.Fields(line), silent))
		if err := cmd.Execute(); !errors.As(err, new(usageError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestServeStopAndRestart(t *testing.T) {
	dir, key := t.TempDir(), []byte("k")
	p := start(t, dir)
	conn := p.connect(t)
	start(t, dir).wantRefusal(t, 1, "in use by another process")

	retried := metadata.AppendToOutgoingContext(t.Context(),
		"hmetcd-client-id", "c", "hmetcd-request-id", fmt.Sprint(time.Now().UnixMilli(), "-1"))
	for range 2 {
		if r, err := pb.NewKVClient(conn).Put(retried, &pb.PutRequest{Key: key}); r.GetHeader().GetRevision() != 2 {
			t.Fatalf("got %v, %v", r, err)
		}
	}
	watch, err := pb.NewWatchClient(conn).Watch(t.Context())
	must(t, err)
	must(t, watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: key}}}))
	_, err = watch.Recv()
	must(t, err)

	must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	if _, err := watch.Recv(); status.Code(err) != codes.Unavailable {
		t.Errorf("the watch ended with %v", err)
	}
	p.wantExit(t, 0)

	p = start(t, dir, "--initial-cluster=ignored on a restart")
	if r, err := pb.NewKVClient(p.connect(t)).Range(t.Context(), &pb.RangeRequest{Key: key}); r.GetCount() != 1 {
		t.Errorf("got %v, %v", r, err)
	}
	must(t, p.cmd.Process.Signal(syscall.SIGINT))
	p.wantExit(t, 0)
}

func TestAMemberWithoutAQuorumStopsCleanly(t *testing.T) {
	other := occupy(t)
	p := start(t, t.TempDir(), "--initial-cluster=a=http://127.0.0.1:0,b=http://"+other.Addr().String())
	// Its call to the other member shows that it has started.
	conn, err := other.Accept()
	must(t, err)
	must(t, conn.Close())
	must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	if log := p.wantExit(t, 0); strings.Contains(log, ready) {
		t.Fatalf("it served without a quorum: %s", log)
	}
}

func TestASecondSignalEndsItAtOnce(t *testing.T) {
	p := start(t, t.TempDir())
	conn := p.connect(t)
	// A call whose request never comes keeps the first stop waiting. The
	// answer to the next call shows that the server has seen this one.
	_, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, pb.KV_Put_FullMethodName)
	must(t, err)
	_, err = pb.NewMaintenanceClient(conn).Status(t.Context(), &pb.StatusRequest{})
	must(t, err)

	must(t, p.cmd.Process.Signal(syscall.SIGINT))
	p.await(t, "shutting down")
	must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.wantExit(t, 128+int(syscall.SIGTERM))
}
