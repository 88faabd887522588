package main

import (
	"errors"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/hmetcd/hmetcd"
)

// execute runs a command in this process, and returns what it printed.
func execute(endpoint, command string, args ...string) (string, error) {
	var out strings.Builder
	cmd := newCommand()
	cmd.SetOut(&out)
	cmd.SetArgs(append([]string{command, "--endpoints", endpoint}, args...))
	err := cmd.Execute()
	return out.String(), err
}

func startCluster(t *testing.T) *hmetcd.Cluster {
	cluster, err := hmetcd.Start(t.Context(), hmetcd.Options{Settings: map[string]string{"bcrypt-cost": "4"}})
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Close()) })
	return cluster
}

func TestPutAndGetPrintAsEtcdctlDoes(t *testing.T) {
	endpoint := startCluster(t).Endpoints()[0]
	for _, step := range []struct {
		line []string
		want string
	}{
		{[]string{"get", "a"}, ""},
		{[]string{"put", "a", "two\nlines"}, "OK\n"},
		{[]string{"put", "ab", ""}, "OK\n"},
		{[]string{"put", "--", "b", "-5"}, "OK\n"},
		{[]string{"put", "\xff", "last"}, "OK\n"},
		{[]string{"get", "a"}, "a\ntwo\nlines\n"},
		{[]string{"get", "a", "--prefix"}, "a\ntwo\nlines\nab\n\n"},
		{[]string{"get", "\xff", "--prefix"}, "\xff\nlast\n"},
		{[]string{"get", "", "--prefix"}, "a\ntwo\nlines\nab\n\nb\n-5\n\xff\nlast\n"},
	} {
		if got, err := execute(endpoint, step.line[0], step.line[1:]...); err != nil || got != step.want {
			t.Errorf("%q: got %q and %v, want %q", step.line, got, err, step.want)
		}
	}
	const want = `"kvs":[{"key":"Yg==","create_revision":4,"mod_revision":4,"version":1,"value":"LTU="}],"count":1}` + "\n"
	if got, err := execute(endpoint, "get", "b", "-w", "json"); err != nil || !strings.HasSuffix(got, want) {
		t.Errorf("as JSON: got %q and %v", got, err)
	}
}

func TestPutAndGetNeedOnlyTheUsersOwnPermissions(t *testing.T) {
	cluster := startCluster(t)
	ctx, c := t.Context(), cluster.Client()
	succeed := func(_ any, err error) { must(t, err) }
	for _, name := range []string{"root", "app"} {
		succeed(c.UserAdd(ctx, name, "secret"))
		succeed(c.RoleAdd(ctx, name))
		succeed(c.UserGrantRole(ctx, name, name))
	}
	succeed(c.RoleGrantPermission(ctx, "app", "own", "", clientv3.PermissionType(clientv3.PermReadWrite)))
	succeed(c.AuthEnable(ctx))

	endpoint := cluster.Endpoints()[0]
	succeed(execute(endpoint, "put", "own", "v", "--user", "app:secret"))
	if got, err := execute(endpoint, "get", "own", "--user", "app:secret"); err != nil || got != "own\nv\n" {
		t.Errorf("got %q and %v", got, err)
	}
	for line, want := range map[string]string{
		"own":                     "auth is on; give --user",
		"own --user app:wrong":    "invalid user ID or password",
		"other --user app:secret": "etcdserver: permission denied",
	} {
		if got, err := execute(endpoint, "get", strings.Fields(line)...); got != "" || err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("get %s: got %q and %v, want %q", line, got, err, want)
		}
	}
}

func TestPutAndGetWithoutAServer(t *testing.T) {
	t.Chdir(t.TempDir()) // A socket's path must be short.
	for _, c := range []struct {
		line    []string
		isUsage bool
		want    string
	}{
		{[]string{"put", "k"}, true, "missing VALUE"},
		{[]string{"put", "", "v"}, true, "KEY is empty"},
		{[]string{"get", ""}, true, "KEY is empty"},
		{[]string{"get", "a", "b"}, true, `unexpected argument "b"`},
		{[]string{"get", "k", "-w", "yaml"}, true, "use simple or json"},
		{[]string{"put", "k", "v"}, false, "no member answers (missing: "},
		{[]string{"get", "k"}, false, "check --endpoints and that the cluster is up"},
	} {
		got, err := execute("unix://missing", c.line[0], c.line[1:]...)
		if got != "" || err == nil || errors.As(err, new(usageError)) != c.isUsage || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %q and %v, want %q", c.line, got, err, c.want)
		}
	}
}
