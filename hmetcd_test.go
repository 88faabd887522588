package hmetcd

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// leavesNothing checks for goroutines and temporary files when the test ends.
func leavesNothing(t *testing.T) {
	temporary, before := t.TempDir(), goleak.IgnoreCurrent()
	t.Setenv("TMPDIR", temporary)
	t.Cleanup(func() {
		goleak.VerifyNone(t, before)
		if left, err := os.ReadDir(temporary); len(left) > 0 || err != nil {
			t.Errorf("%v is left, with the error %v", left, err)
		}
	})
}

func TestThreeMembersServeAndLeaveNothing(t *testing.T) {
	leavesNothing(t)
	starting, cancel := context.WithCancel(t.Context())
	c, err := Start(starting, Options{Members: 3, Settings: map[string]string{"max-txn-ops": "1"}})
	cancel()
	must(t, err)
	events := c.Client().Watch(t.Context(), "k", clientv3.WithRev(2))
	_, err = c.Client().Put(t.Context(), "k", "v")
	must(t, err)
	if got := <-events; len(got.Events) != 1 {
		t.Errorf("the watch gave %+v", got)
	}
	if members, err := c.Client().MemberList(t.Context()); err != nil || len(members.Members) != 3 {
		t.Errorf("the members are %v, with the error %v", members, err)
	}
	if _, err := c.Client().Txn(t.Context()).Then(clientv3.OpGet("a"), clientv3.OpGet("b")).Commit(); !errors.Is(err, rpctypes.ErrTooManyOps) {
		t.Errorf("a Txn past the setting gave %v", err)
	}
	must(t, errors.Join(c.Close(), c.Close()))
	<-c.Stopping()
	for _, endpoint := range c.Endpoints() {
		l, err := net.Listen("tcp", strings.TrimPrefix(endpoint, "http://"))
		must(t, err)
		must(t, l.Close())
	}
}

func TestADirectoryKeepsItsKeysAndItsShape(t *testing.T) {
	o := Options{Dir: t.TempDir()}
	leavesNothing(t)
	for want := range int64(2) {
		c, err := Start(t.Context(), o)
		must(t, err)
		if _, err := Start(t.Context(), o); err == nil || !strings.Contains(err.Error(), "in use") {
			t.Errorf("a second start in the directory gave %v", err)
		}
		put, err := c.Client().Put(t.Context(), "k", "v")
		must(t, errors.Join(err, c.Close()))
		if put.Header.Revision != 2+want {
			t.Errorf("start %d wrote revision %d", want, put.Header.Revision)
		}
	}
	if err := (Options{Members: 3, Port: 2379}).checkLayout(o.Dir); err == nil || !strings.Contains(err.Error(), `holds "1 member"`) {
		t.Errorf("three members in the directory of one gave %v", err)
	}
}

func TestAStartDoesNotWaitForARemovedMember(t *testing.T) {
	o := Options{Members: 3, Dir: t.TempDir(), Port: freePorts(t, 6), Settings: map[string]string{"strict-reconfig-check": "false"}}
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	c, err := Start(ctx, o)
	must(t, err)
	last, err := c.Client().Status(ctx, c.Endpoints()[2])
	must(t, err)
	first, err := clientv3.NewFromURL(c.Endpoints()[0])
	must(t, err)
	_, err = first.MemberRemove(ctx, last.Header.MemberId)
	_ = first.Close() // It reports only that it has ended.
	must(t, errors.Join(err, c.Close()))

	c, err = Start(ctx, o)
	must(t, err)
	members, err := c.Client().MemberList(ctx)
	must(t, errors.Join(err, c.Close()))
	if len(members.Members) != 2 {
		t.Errorf("the members are %v", members.Members)
	}
}

// freePorts returns the first of n, below those that the system and the integration tests hand out.
func freePorts(t *testing.T, n int) int {
	for first := 7000; first < 9000; first += n {
		var bound []net.Listener
		for port := range n {
			if l, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(first+port)); err == nil {
				bound = append(bound, l)
			}
		}
		closeAll(bound)
		if len(bound) == n {
			return first
		}
	}
	t.Fatal("found no free ports")
	return 0
}

func TestARefusalNamesItsCauseAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	leavesNothing(t)
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer closeAll([]net.Listener{busy})
	for want, o := range map[string]Options{
		"1 to 9":                  {Members: -1},
		"not 6 ports":             {Members: 3, Port: 65531},
		"give a port":             {Members: 3, Dir: dir},
		"choose another port":     {Port: busy.Addr().(*net.TCPAddr).Port},
		`no setting "max-txn-op"`: {Settings: map[string]string{"max-txn-op": "1"}},
		"invalid --max-txn-ops":   {Settings: map[string]string{"max-txn-ops": "many"}},
		`"data-dir" is not for`:   {Settings: map[string]string{"data-dir": dir}},
		`-urls" is not for`:       {Settings: map[string]string{"listen-metrics-urls": "http://127.0.0.1:0"}},
		`-cluster" is not for`:    {Settings: map[string]string{"force-new-cluster": "true"}},
	} {
		if _, err := Start(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", o, err, want)
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Start(ended, Options{Members: 3}); !errors.Is(err, context.Canceled) {
		t.Errorf("a start that was given up gave %v", err)
	}
}

func TestTheStatusPageCanBeTurnedOffAndIsForNoOtherOrigin(t *testing.T) {
	for enabled, want := range map[string]int{"true": http.StatusOK, "false": http.StatusNotFound} {
		c, err := Start(t.Context(), Options{Settings: map[string]string{"enable-ui": enabled}})
		must(t, err)
		response, err := http.Get(c.Endpoints()[0] + "/ui/status")
		must(t, err)
		must(t, errors.Join(response.Body.Close(), c.Close()))
		if shared := response.Header.Get("Access-Control-Allow-Origin"); response.StatusCode != want || want == http.StatusOK && shared != "" {
			t.Errorf("with enable-ui=%s the status is %d, for the origins %q", enabled, response.StatusCode, shared)
		}
	}
}

func TestProfilesAreServedOnlyWhereTheyWereAskedFor(t *testing.T) {
	c, err := Start(t.Context(), Options{Settings: map[string]string{"enable-pprof": "true"}})
	must(t, err)
	defer func() { must(t, c.Close()) }()
	for _, path := range []string{"/debug/pprof/", "/debug/pprof/cmdline", "/debug/pprof/heap", "/metrics"} {
		if _, pattern := http.DefaultServeMux.Handler(httptest.NewRequest(http.MethodGet, path, nil)); pattern != "" {
			t.Errorf("the program's default mux serves %s", path)
		}
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(c.Endpoints()[0] + path)
		must(t, err)
		must(t, response.Body.Close())
		if response.StatusCode != http.StatusOK {
			t.Errorf("the member answered %s with %s", path, response.Status)
		}
	}
}
