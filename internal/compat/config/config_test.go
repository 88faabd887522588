package config

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func parseFlags(t *testing.T, define func(*pflag.FlagSet), args []string) *pflag.FlagSet {
	t.Helper()
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	define(flags)
	if err := flags.Parse(TwoDashes(args)); err != nil || flags.NArg() > 0 {
		t.Fatal(err, flags.Args())
	}
	return flags
}

func loadWith(t *testing.T, environ []string, args ...string) (*Config, error) {
	t.Helper()
	return load(parseFlags(t, AddFlags, args), environ, func() string { return "192.0.2.7" })
}

func parseArgs(t *testing.T, args ...string) (*Config, error) {
	t.Helper()
	return loadWith(t, nil, args...)
}

func mustParse(t *testing.T, args ...string) *Config {
	t.Helper()
	c, err := parseArgs(t, args...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// zone is a resolver with fixed answers. A nil list of records is a server's failure.
type zone struct {
	hosts   map[string][]string
	records map[string][]*net.SRV
}

func (z zone) LookupHost(_ context.Context, host string) ([]string, error) {
	if addrs, ok := z.hosts[host]; ok {
		return addrs, nil
	}
	return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
}

func (z zone) LookupSRV(_ context.Context, service, proto, domain string) (string, []*net.SRV, error) {
	name := "_" + service + "._" + proto + "." + domain
	records, ok := z.records[name]
	if records == nil {
		return "", nil, &net.DNSError{Err: "server misbehaving", Name: name, IsNotFound: !ok}
	}
	return name, records, nil
}

var lookup = zone{hosts: map[string][]string{"a.example": {"192.0.2.1"}}}

func wantRefusal(t *testing.T, args string, err error, want string) {
	t.Helper()
	if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", args, err, want)
	}
}

// describe lists the fields that differ from base's, with their values.
func describe(c, base *Config) string {
	var fields []string
	var walk func(prefix string, v, base reflect.Value)
	walk = func(prefix string, v, base reflect.Value) {
		for i := range v.NumField() {
			name, field := prefix+v.Type().Field(i).Name, v.Field(i)
			if field.Kind() == reflect.Struct {
				walk(name+".", field, base.Field(i))
			} else if text := fmt.Sprint(field); name != "Notices" && name != "given" && text != fmt.Sprint(base.Field(i)) {
				fields = append(fields, name+"="+text)
			}
		}
	}
	walk("", reflect.ValueOf(*c), reflect.ValueOf(*base))
	return strings.Join(fields, " ")
}

func TestDefaultsAreEtcds(t *testing.T) {
	const want = "Name=default DataDir=default.etcd ListenClientURLs=http://localhost:2379 AdvertiseClientURLs=http://localhost:2379 " +
		"ListenPeerURLs=http://localhost:2380 AdvertisePeerURLs=http://localhost:2380 TLSMinVersion=771 SelfSignedYears=1 " +
		"Auth.Token=simple Auth.TokenTTL=5m0s Auth.BcryptCost=10 HostWhitelist=[*] EnableGateway=true EnableUI=true StrictReconfig=true " +
		"MaxLearners=1 MaxConcurrentStreams=4294967295 InitialCluster=default=http://localhost:2380 Token=etcd-cluster " +
		"Heartbeat=100ms ElectionTimeout=1s SnapshotCount=10000 CatchUpEntries=5000 MaxRequestBytes=1572864 MaxTxnOps=128 " +
		"Placement.SplitBytes=67108864 Placement.MergeBytes=10000000 Placement.MergeDelay=10m0s Placement.MergeTimeout=3s " +
		"Placement.RebuildDelay=1m0s ProgressInterval=10m0s KeepaliveMinTime=5s KeepaliveInterval=2h0m0s KeepaliveTimeout=20s " +
		"Log.Outputs=[default]"
	zeros := strings.Fields(`--snapshot-count=0 --snapshot-catchup-entries=0 --watch-progress-notify-interval=0 --data-dir=
		--auth-token-ttl=0 --self-signed-cert-validity=0 --cors= --host-whitelist= --listen-metrics-urls=`)
	for _, args := range [][]string{nil, zeros} {
		c := mustParse(t, args...)
		if got := describe(c, new(Config)); got != want || len(c.Notices) > 0 {
			t.Errorf("%v: got %s, %v", args, got, c.Notices)
		}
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

func loadStore(t *testing.T, environ []string, args ...string) (*Store, error) {
	t.Helper()
	return LoadStore(parseFlags(t, AddStoreFlags, args), environ)
}

func TestStoreSettings(t *testing.T) {
	required := []string{"--name=s", "--join=b:2, http://a:1", "--listen-peer-urls=http://127.0.0.1:3"}
	s, err := loadStore(t, []string{"ETCD_HEARTBEAT_INTERVAL=20"}, required...)
	if err != nil || s.Join.String() != "http://a:1,http://b:2" || s.DataDir != "s.etcd" || s.Heartbeat != 20*time.Millisecond {
		t.Fatalf("got %+v, %v", s, err)
	}
	for i, arg := range required {
		flag, _, _ := strings.Cut(arg, "=")
		_, err := loadStore(t, nil, slices.Delete(slices.Clone(required), i, i+1)...)
		wantRefusal(t, "no "+flag, err, "a store needs "+flag)
	}
	s, err = loadStore(t, []string{"ETCD_USER=root:a:b"}, append(required, "-cacert", "ca.pem")...)
	if name, password := s.Client.Login(); err != nil || s.Join.String() != "http://a:1,https://b:2" || name != "root" || password != "a:b" {
		t.Fatalf("got %+v, %v", s, err)
	}
	for arg, want := range map[string]string{
		"--join=ftp://a:1":                       `invalid --join "ftp://a:1"`,
		"--cert=c":                               "--cert and --key go together",
		"--user=root":                            "needs a password",
		"--password=p":                           "needs --user",
		"--listen-peer-urls=https://127.0.0.1:3": "needs --peer-cert-file",
	} {
		_, err = loadStore(t, nil, append(required, arg)...)
		wantRefusal(t, arg, err, want)
	}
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
		"--listen-peer-urls=https://127.0.0.1:1":     "needs --peer-cert-file and --peer-key-file, or --peer-auto-tls",
		"--listen-peer-urls=unix://":                 "path/of/the/socket",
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
		"--region-merge-bytes=67108865":              "is above the default --region-split-bytes, 67108864",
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
		"a=ftp://192.0.2.1:1":                 "https://host:port",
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
	var pages string
	for _, name := range []string{"configuration", "tls"} {
		page, err := os.ReadFile("../../../docs/" + name + ".md")
		if err != nil {
			t.Fatal(err)
		}
		pages += string(page)
	}
	for _, s := range new(draft).memberSettings() {
		want := "`--" + s.name + "`"
		if s.usage != "" && s.defaultText != "" {
			want = "| " + want + " | `" + s.defaultText + "`"
		}
		if !strings.Contains(pages, want) {
			t.Errorf("no page has %s", want)
		}
	}
}
