package config

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func parseArgs(t *testing.T, args ...string) (*Config, error) {
	t.Helper()
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	return parse(Given(flags), func() string { return "192.0.2.7" })
}

func mustParse(t *testing.T, args ...string) *Config {
	t.Helper()
	c, err := parseArgs(t, args...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func lookup(_ context.Context, host string) ([]string, error) {
	if host == "a.example" {
		return []string{"192.0.2.1"}, nil
	}
	return nil, errors.New("no such host")
}

func wantRefusal(t *testing.T, args string, err error, want string) {
	t.Helper()
	if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", args, err, want)
	}
}

func TestDefaultsAreEtcds(t *testing.T) {
	const want = "{Name:default DataDir:default.etcd ListenClientURLs:http://localhost:2379 AdvertiseClientURLs:http://localhost:2379 " +
		"ListenPeerURLs:http://localhost:2380 AdvertisePeerURLs:http://localhost:2380 InitialCluster:default=http://localhost:2380 " +
		"Existing:false Token:etcd-cluster Heartbeat:100ms ElectionTimeout:1s SnapshotCount:10000 CatchUpEntries:5000 " +
		"MaxRequestBytes:1572864 MaxTxnOps:128 QuotaBytes:0 " +
		"Placement:{SplitBytes:67108864 MergeBytes:10000000 MergeDelay:10m0s MergeTimeout:3s Replicas:0 RebuildDelay:1m0s} " +
		"ProgressInterval:10m0s KeepaliveMinTime:5s KeepaliveInterval:2h0m0s " +
		"KeepaliveTimeout:20s LogLevel:INFO}"
	zeros := []string{"--snapshot-count=0", "--snapshot-catchup-entries=0", "--watch-progress-notify-interval=0", "--data-dir="}
	for _, args := range [][]string{nil, zeros} {
		if got := fmt.Sprintf("%+v", *mustParse(t, args...)); got != want {
			t.Errorf("%v: got %s", args, got)
		}
	}
}

func TestEachFlagSetsItsOwnField(t *testing.T) {
	c := mustParse(t, strings.Fields(`--name=n --data-dir=d --listen-client-urls=http://[::1]:1 --advertise-client-urls=http://h:2
		--listen-peer-urls=http://127.0.0.1:3 --initial-advertise-peer-urls=http://h:4 --initial-cluster=c --initial-cluster-state=existing
		--initial-cluster-token=t --heartbeat-interval=5 --election-timeout=25 --snapshot-count=6 --snapshot-catchup-entries=7
		--max-request-bytes=8 --max-txn-ops=9 --quota-backend-bytes=-10 --watch-progress-notify-interval=11s --grpc-keepalive-min-time=12s
		--grpc-keepalive-interval=13s --grpc-keepalive-timeout=14s --log-level=debug --region-split-bytes=16 --region-merge-bytes=15
		--region-merge-delay=17s --region-merge-timeout=18s --region-replicas=19 --region-rebuild-delay=20s`)...)
	const want = "{n d http://[::1]:1 http://h:2 http://127.0.0.1:3 http://h:4 c true t 5ms 25ms 6 7 8 9 -10 {16 15 17s 18s 19 20s} 11s 12s 13s 14s DEBUG}"
	if got := fmt.Sprint(*c); got != want {
		t.Fatalf("got %s", got)
	}
}

func TestSettingsThatFollowFromOthers(t *testing.T) {
	c := mustParse(t, "--name=a", "--initial-advertise-peer-urls", " http://h:2, HTTP://h:1,http://h:2,", "--watch-progress-notify-interval=1ms")
	if c.DataDir != "a.etcd" || c.InitialCluster != "a=http://h:1,a=http://h:2" || c.ProgressInterval != 100*time.Millisecond {
		t.Errorf("got %+v", c)
	}
	c = mustParse(t, "--name=a", "--listen-peer-urls=http://0.0.0.0:7", "--listen-client-urls=http://0.0.0.0:8", "--advertise-client-urls=http://h:9")
	if c.InitialCluster != "a=http://192.0.2.7:7" || c.AdvertiseClientURLs.String() != "http://h:9" {
		t.Errorf("listening on every address: got %+v", c)
	}
}

func TestTheDefaultMergeSizeFollowsASmallSplitSize(t *testing.T) {
	for args, want := range map[string]int64{
		"--region-split-bytes=1000000000":                     10_000_000,
		"--region-split-bytes=12000000":                       2_000_000,
		"--region-split-bytes=6000":                           1000,
		"--region-split-bytes=6000 --region-merge-bytes=6000": 6000,
		"--region-split-bytes=6000 --region-merge-bytes=0":    0,
	} {
		if got := mustParse(t, strings.Fields(args)...).Placement.MergeBytes; got != want {
			t.Errorf("%s: got %d, want %d", args, got, want)
		}
	}
}

func TestStoreSettings(t *testing.T) {
	given := map[string]string{"name": "s", "join": "b:2, http://a:1", "listen-peer-urls": "http://127.0.0.1:3", "heartbeat-interval": "20"}
	s, err := ParseStore(given)
	if err != nil || s.Join.String() != "http://a:1,http://b:2" || s.DataDir != "s.etcd" || s.Heartbeat != 20*time.Millisecond {
		t.Fatalf("got %+v, %v", s, err)
	}
	for _, flag := range []string{"name", "join", "listen-peer-urls"} {
		without := maps.Clone(given)
		delete(without, flag)
		_, err := ParseStore(without)
		wantRefusal(t, "no "+flag, err, "a store needs --"+flag)
	}
	given["join"] = "https://a:1"
	_, err = ParseStore(given)
	wantRefusal(t, "TLS", err, `invalid --join "https://a:1": TLS`)
}

func TestDefaultInterface(t *testing.T) {
	const routes = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\n" +
		"tun0\t00000000\t0100080A\t0003\t0\t0\t0\t00000080\t0\n" +
		"eth0\t00000000\t010011AC\t0003\t0\t0\t0\t00000000\t0\n"
	if got := defaultInterface(routes); got != "eth0" {
		t.Fatalf("got %q", got)
	}
}

func TestBadSettings(t *testing.T) {
	for arg, want := range map[string]string{
		"--name=": "invalid --name",
		"--listen-client-urls=http://127.0.0.1:1":    "--advertise-client-urls is not",
		"--listen-peer-urls=,":                       "at least one URL",
		"--listen-peer-urls=https://127.0.0.1:1":     "TLS is not supported",
		"--listen-peer-urls=unix:///run/s":           "sockets in the file system",
		"--listen-peer-urls=http://h:1":              "use an IP address",
		"--advertise-client-urls=h:1":                "http://host:port",
		"--advertise-client-urls=127.0.0.1:1":        "http://host:port",
		"--advertise-client-urls=http://h":           "http://host:port",
		"--advertise-client-urls=http://:1":          "http://host:port",
		"--advertise-client-urls=http://h:65536":     "http://host:port",
		"--advertise-client-urls=http://h:1/":        "http://host:port",
		"--initial-cluster-state=old":                "new or existing",
		"--heartbeat-interval=0":                     "from 1 to 50000",
		"--heartbeat-interval=100ms":                 "without a unit",
		"--heartbeat-interval=201":                   "5 times",
		"--election-timeout=50001":                   "from 1 to 50000",
		"--max-request-bytes=2147483647":             "from 1 to",
		"--max-txn-ops=-1":                           "from 0 to",
		"--quota-backend-bytes=99999999999999999999": "use a number from",
		"--grpc-keepalive-timeout=20":                "with a unit",
		"--region-split-bytes=0":                     "from 1 to",
		"--region-split-bytes=64MiB":                 "without a unit",
		"--region-merge-bytes=67108865":              "is above --region-split-bytes (67108864)",
		"--region-merge-delay=-1s":                   "use 0s or more",
		"--region-merge-timeout=0":                   "use 1ms or more",
		"--region-replicas=-1":                       "from 0 to",
		"--log-level=loud":                           "use debug",
	} {
		_, err := parseArgs(t, arg)
		wantRefusal(t, arg, err, want)
	}
}

func TestBadInitialClustersAreLeftToBootstrap(t *testing.T) {
	for cluster, want := range map[string]string{
		"":                                    `no member named "a"`,
		"b=http://192.0.2.1:1":                `no member named "a"`,
		"http://192.0.2.1:1":                  "name=http://host:port",
		"a=https://192.0.2.1:1":               "TLS",
		"a=http://192.0.2.1:2":                "make them the same",
		"a=http://b.example:1":                "make them the same",
		"a=http://192.0.2.1:1,a=http://h:1":   "make them the same",
		"a=http://a.example:1,b=http://h:1/x": "nothing after the port",
		"a=http://h:1,b=http://h:1":           "twice",
	} {
		c := mustParse(t, "--name=a", "--initial-advertise-peer-urls=http://192.0.2.1:1", "--initial-cluster", cluster)
		_, err := c.bootstrap(t.Context(), lookup)
		wantRefusal(t, cluster, err, want)
	}
}

// The IDs are those that etcd 3.7.4 reports under the same flags.
func TestIDsAreEtcds(t *testing.T) {
	for _, c := range []struct {
		args []string
		want string
	}{
		{nil, "cdf818194e3a8c32 8e9e05c52164694d [{8e9e05c52164694d default [http://localhost:2380]}]"},
		{[]string{
			"--name=a", "--initial-cluster-token=t", "--initial-advertise-peer-urls=http://127.0.0.1:31380,http://127.0.0.1:31381",
			"--initial-cluster=a=http://127.0.0.1:31381, b=http://127.0.0.1:31382,a=http://127.0.0.1:31380,c=http://127.0.0.1:31383,",
		}, "2f4f4a6f94b92adc 13dcdbf582b19762 [{13dcdbf582b19762 a [http://127.0.0.1:31380 http://127.0.0.1:31381]} " +
			"{7faa3dbd27337428 c [http://127.0.0.1:31383]} {9581328b402d76e1 b [http://127.0.0.1:31382]}]"},
	} {
		id, err := mustParse(t, c.args...).bootstrap(t.Context(), lookup)
		if got := fmt.Sprintf("%x %v %v", id.Cluster, id.Node, id.Peers); err != nil || got != c.want {
			t.Errorf("got %s, %v", got, err)
		}
	}
}

func TestAMembersIDComesFromTheInitialCluster(t *testing.T) {
	for _, args := range [][]string{
		{"--initial-advertise-peer-urls=http://192.0.2.1:1"},
		{"--initial-advertise-peer-urls=http://elsewhere:1", "--initial-cluster-state=existing"},
	} {
		id, err := mustParse(t, append(args, "--name=a", "--initial-cluster=a=http://a.example:1")...).bootstrap(t.Context(), lookup)
		if err != nil || id.Node != id.Peers[0].ID {
			t.Errorf("%v: got %+v, %v", args, id, err)
		}
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range settings {
		row := "| `--" + s.name + "` |"
		if s.fallback != "" {
			row += " `" + s.fallback + "`"
		}
		if !strings.Contains(string(page), row) {
			t.Errorf("no row begins %s", row)
		}
	}
}
