package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// effects gives a value for every setting in the help, and the fields that it must change.
var effects = map[string]struct{ text, want string }{
	"name":                        {"n", "Name=n DataDir=n.etcd InitialCluster=n=http://localhost:2380"},
	"listen-peer-urls":            {"http://[::1]:3", "ListenPeerURLs=http://[::1]:3"},
	"initial-advertise-peer-urls": {"unixs://h:4", "AdvertisePeerURLs=unixs://h:4"},
	"listen-client-urls":          {"unix:///run/s", "ListenClientURLs=unix:///run/s"},
	"advertise-client-urls":       {"https://h:2", "AdvertiseClientURLs=https://h:2"},
	"listen-client-http-urls":     {"http://localhost:5", "ListenClientHTTPURLs=http://localhost:5"},
	"listen-metrics-urls":         {"http://localhost:6", "ListenMetricsURLs=http://localhost:6"},
	"data-dir":                    {"-name", "DataDir=-name"},
	"wal-dir":                     {"w", "WALDir=w"},
	"snapshot-scratch-dir":        {"w", "SnapshotScratchDir=w"},
	"heartbeat-interval":          {"5", "Heartbeat=5ms"},
	"election-timeout":            {"600", "ElectionTimeout=600ms"},
	"socket-reuse-port":           {"true", "SocketReusePort=true"},
	"socket-reuse-address":        {"true", "SocketReuseAddress=true"},

	"initial-cluster":          {"c", "InitialCluster=c"},
	"initial-cluster-state":    {"existing", "Existing=true"},
	"initial-cluster-token":    {"007", "Token=007"},
	"discovery-srv":            {"example", "InitialCluster= SRVDomain=example"},
	"discovery-srv-name":       {"x", "SRVName=x"},
	"strict-reconfig-check":    {"false", "StrictReconfig=false"},
	"max-learners":             {"3", "MaxLearners=3"},
	"force-new-cluster":        {"true", "ForceNewCluster=true"},
	"feature-gates":            {"InitialCorruptCheck=true,SetMemberLocalAddr=true", "DialFromAdvertised=true InitialCorruptCheck=true"},
	"corrupt-check-time":       {"1h", "CorruptCheckInterval=1h0m0s"},
	"compact-hash-check-time":  {"2s", "CorruptCheckInterval=2s"},
	"snapshot-count":           {"6", "SnapshotCount=6"},
	"snapshot-catchup-entries": {"7", "CatchUpEntries=7"},

	"max-request-bytes":         {"8", "MaxRequestBytes=8"},
	"max-txn-ops":               {"9", "MaxTxnOps=9"},
	"quota-backend-bytes":       {"-10", "QuotaBytes=-10"},
	"auto-compaction-mode":      {"revision", "AutoCompaction.Period=0s AutoCompaction.Revisions=2"},
	"auto-compaction-retention": {"90s", "AutoCompaction.Period=1m30s"},

	"region-split-bytes":   {"100000000", "Placement.SplitBytes=100000000"},
	"region-merge-bytes":   {"15", "Placement.MergeBytes=15"},
	"region-merge-delay":   {"17s", "Placement.MergeDelay=17s"},
	"region-merge-timeout": {"18s", "Placement.MergeTimeout=18s"},
	"region-replicas":      {"19", "Placement.Replicas=19"},
	"region-rebuild-delay": {"20s", "Placement.RebuildDelay=20s"},

	"watch-progress-notify-interval": {"11s", "ProgressInterval=11s"},
	"grpc-keepalive-min-time":        {"12s", "KeepaliveMinTime=12s"},
	"grpc-keepalive-interval":        {"13s", "KeepaliveInterval=13s"},
	"grpc-keepalive-timeout":         {"14s", "KeepaliveTimeout=14s"},
	"max-concurrent-streams":         {"21", "MaxConcurrentStreams=21"},

	"enable-grpc-gateway": {"false", "EnableGateway=false"},
	"enable-ui":           {"false", "EnableUI=false"},
	"enable-pprof":        {"true", "EnablePprof=true"},
	"metrics":             {"extensive", "ExtensiveMetrics=true"},
	"cors":                {"http://a, http://b,", "CORS=[http://a http://b]"},
	"host-whitelist":      {"a", "HostWhitelist=[a]"},
	"auth-token":          {"simple,a=b", "Auth.Token=simple,a=b"},
	"auth-token-ttl":      {"22", "Auth.TokenTTL=22s"},
	"bcrypt-cost":         {"5", "Auth.BcryptCost=5"},

	"cert-file":                    {"x", "ClientTLS.CertFile=x"},
	"key-file":                     {"x", "ClientTLS.KeyFile=x"},
	"auto-tls":                     {"true", "ClientTLS.Auto=true"},
	"trusted-ca-file":              {"x", "ClientTLS.TrustedCAFile=x"},
	"client-cert-auth":             {"true", "ClientTLS.ClientCertAuth=true Auth.ClientCertAuth=true"},
	"client-crl-file":              {"x", "ClientTLS.CRLFile=x"},
	"client-cert-allowed-cn":       {"x,y", "ClientTLS.AllowedCNs=[x y]"},
	"client-cert-allowed-hostname": {"x,y", "ClientTLS.AllowedHostnames=[x y]"},

	"peer-cert-file":                    {"x", "PeerTLS.CertFile=x"},
	"peer-key-file":                     {"x", "PeerTLS.KeyFile=x"},
	"peer-client-cert-file":             {"x", "PeerTLS.ClientCertFile=x"},
	"peer-client-key-file":              {"x", "PeerTLS.ClientKeyFile=x"},
	"peer-auto-tls":                     {"true", "PeerTLS.Auto=true"},
	"peer-trusted-ca-file":              {"x", "PeerTLS.TrustedCAFile=x"},
	"peer-client-cert-auth":             {"true", "PeerTLS.ClientCertAuth=true"},
	"peer-crl-file":                     {"x", "PeerTLS.CRLFile=x"},
	"peer-cert-allowed-cn":              {"x y", "PeerTLS.AllowedCNs=[x y]"},
	"peer-cert-allowed-hostname":        {"x", "PeerTLS.AllowedHostnames=[x]"},
	"peer-skip-client-san-verification": {"true", "PeerTLS.SkipClientSANVerification=true"},
	"self-signed-cert-validity":         {"2", "SelfSignedYears=2"},
	"cipher-suites":                     {"TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305,tls_rsa_with_rc4_128_sha", "CipherSuites=[52392 5]"},
	"tls-min-version":                   {"TLS1.3", "TLSMinVersion=772"},
	"tls-max-version":                   {"tls1.2", "TLSMaxVersion=771"},

	"log-level":                {"debug", "LogLevel=DEBUG"},
	"log-format":               {"console", "Log.Console=true"},
	"log-outputs":              {"stdout,f", "Log.Outputs=[stdout f]"},
	"enable-log-rotation":      {"true", "Log.Rotation=&{100 0 0 false false}"},
	"log-rotation-config-json": {`{"maxage": 2, "compress": true}`, "Log.Rotation=&{0 2 0 false true}"},
}

// companions are settings, as name=text, without which another is refused or does not show.
var companions = map[string][]string{
	"compact-hash-check-time":  {"feature-gates=CompactHashCheck=true", "corrupt-check-time=1h"},
	"listen-client-urls":       {"advertise-client-urls=http://h:1"},
	"auto-compaction-mode":     {"auto-compaction-retention=2"},
	"cert-file":                {"key-file=k"},
	"key-file":                 {"cert-file=c"},
	"peer-cert-file":           {"peer-key-file=k"},
	"peer-key-file":            {"peer-cert-file=c"},
	"peer-client-cert-file":    {"peer-client-key-file=k"},
	"peer-client-key-file":     {"peer-client-cert-file=c"},
	"enable-log-rotation":      {"log-outputs=f"},
	"log-rotation-config-json": {"log-outputs=f", "enable-log-rotation=true"},
}

// everyWay loads the same settings, given as name=text, from each source.
func everyWay(t *testing.T, pairs ...string) map[string]*Config {
	t.Helper()
	kinds := new(draft).memberSettings().kinds()
	var joined, apart, environ []string
	var file string
	for _, pair := range pairs {
		name, text, _ := strings.Cut(pair, "=")
		joined = append(joined, "--"+pair)
		if kinds[name] == boolKind {
			apart = append(apart, strings.TrimSuffix("-"+pair, "=true"))
		} else {
			apart = append(apart, "-"+name, text)
		}
		environ = append(environ, Variable("ETCD_", name)+"="+text)
		if strings.HasPrefix(text, "{") {
			text = "'" + text + "'"
		}
		file += name + ": " + text + "\n"
	}
	fromEnv, err := loadWith(t, environ)
	if err != nil {
		t.Fatal(err)
	}
	return map[string]*Config{"two dashes": mustParse(t, joined...), "one dash": mustParse(t, apart...), "variable": fromEnv, "file": mustReadFile(t, file)}
}

func TestEachSettingSetsItsOwnFieldsInEveryWay(t *testing.T) {
	for _, s := range new(draft).memberSettings() {
		if s.usage == "" || s.name == configFile {
			continue
		}
		effect, ok := effects[s.name]
		if !ok {
			t.Errorf("%s has no entry in effects", s.name)
			continue
		}
		before := slices.Clone(companions[s.name])
		if strings.HasSuffix(s.name, "-file") && len(before) > 0 {
			before = append(before, s.name+"=other")
		}
		base := everyWay(t, before...)["two dashes"]
		for way, c := range everyWay(t, append(companions[s.name], s.name+"="+effect.text)...) {
			if got := describe(c, base); got != effect.want {
				t.Errorf("%s, by %s: got %s, want %s", s.name, way, got, effect.want)
			}
		}
	}
}

func TestWhatOnlyTunesIsAcceptedWithOneNotice(t *testing.T) {
	base := mustParse(t)
	for _, pair := range []string{
		"backend-bbolt-freelist-type=map", "max-wals=5", "enable-v2=true", "pre-vote=false", "unsafe-no-fsync=true", "logger=capnslog", "v=true",
		"experimental-compaction-batch-limit=10", "experimental-enable-lease-checkpoint=true", "feature-gates=LeaseCheckpoint=true",
		"bcrypt-cost=99", "enable-distributed-tracing=true", "discovery-password=secret",
	} {
		name, _, _ := strings.Cut(pair, "=")
		for way, c := range everyWay(t, pair) {
			notices := strings.ReplaceAll(strings.ToLower(fmt.Sprint(c.Notices)), "_", "-")
			if describe(c, base) != "" || len(c.Notices) != 1 || !strings.Contains(notices, name) || strings.Contains(notices, "secret") {
				t.Errorf("%s, by %s: got %q and %v", pair, way, describe(c, base), c.Notices)
			}
		}
	}
}

func TestOlderSpellingsTakeEffect(t *testing.T) {
	base := mustParse(t)
	for pair, want := range map[string]string{
		"experimental-initial-corrupt-check=true":             "InitialCorruptCheck=true",
		"experimental-watch-progress-notify-interval=5s":      "ProgressInterval=5s",
		"experimental-peer-skip-client-san-verification=true": "PeerTLS.SkipClientSANVerification=true",
		"experimental-max-learners=2":                         "MaxLearners=2",
		"debug=true":                                          "LogLevel=DEBUG",
		"log-output=stdout":                                   "Log.Outputs=[stdout]",
	} {
		for way, c := range everyWay(t, pair) {
			if got := describe(c, base); got != want || len(c.Notices) != 1 {
				t.Errorf("%s, by %s: got %s and %v", pair, way, got, c.Notices)
			}
		}
	}
}

func TestGatesAndOlderSpellingsTogether(t *testing.T) {
	for args, want := range map[string]string{
		"--feature-gates=SetMemberLocalAddr=false,AllAlpha=true":            "InitialCorruptCheck=true CorruptCheckInterval=1m0s",
		"--experimental-compact-hash-check-enabled --corrupt-check-time=1s": "CorruptCheckInterval=1s",
		"--ca-file=a --trusted-ca-file=a":                                   "ClientTLS.TrustedCAFile=a",
	} {
		if got := describe(mustParse(t, strings.Fields(args)...), mustParse(t)); got != want {
			t.Errorf("%s: got %s", args, got)
		}
	}
}

func TestWhatWeLackIsRefusedUnlessOff(t *testing.T) {
	const https = " --listen-client-urls=https://127.0.0.1:1 --advertise-client-urls=https://h:1"
	for args, want := range map[string]string{
		"--discovery=http://h/t":                                          "no discovery service",
		"--proxy=on":                                                      "no v2 proxy",
		"--experimental-corrupt-check-time=1":                             `invalid --experimental-corrupt-check-time "1"`,
		"--feature-gates=Nothing=false":                                   `no gate named "Nothing"`,
		"--feature-gates=InitialCorruptCheck":                             "InitialCorruptCheck=true",
		"--max-learners=1 --experimental-max-learners=2":                  "the same setting",
		"--discovery-srv=d --initial-cluster=a=http://h:1":                "leave one out",
		"--auto-compaction-retention=-1":                                  "whole number",
		"--auto-compaction-retention=1d":                                  "such as 30m",
		"--auto-compaction-retention=10000000":                            "too many hours",
		"--enable-log-rotation":                                           "exactly one file",
		`--log-rotation-config-json={"maxsise":1}`:                        "maxsise",
		"--auth-token=jwt":                                                "auth-token",
		"--tls-min-version=TLS1.1":                                        "TLS1.2 or TLS1.3",
		"--tls-min-version=TLS1.3 --tls-max-version=TLS1.2":               "is above",
		"--cipher-suites=ROT13":                                           `no suite "ROT13"`,
		"--cipher-suites=TLS_AES_128_GCM_SHA256 --tls-min-version=TLS1.3": "cannot be chosen",
		"--cert-file=c":                                                   "go together",
		"--peer-client-key-file=k":                                        "go together",
		"--listen-metrics-urls=https://[::1]:1":                           "needs --cert-file",
		"--auto-tls --client-crl-file=l" + https:                          "none is asked for",
		"--auto-tls --client-cert-allowed-hostname=h" + https:             "none is asked for",
		"--auto-tls --trusted-ca-file=a --client-cert-allowed-hostname=h --client-cert-allowed-cn=n" + https: "exclude each other",
		"--peer-auto-tls --peer-client-cert-auth --listen-peer-urls=https://127.0.0.1:1":                     "nobody can verify",
	} {
		_, err := parseArgs(t, strings.Fields(args)...)
		wantRefusal(t, args, err, want)
	}
	c := mustParse(t, "--discovery=", "--proxy=off", "--enable-distributed-tracing=false", "--corrupt-check-time=0s", "--feature-gates=CompactHashCheck=false")
	if got := describe(c, mustParse(t)); got != "" {
		t.Errorf("got %s", got)
	}
}

func TestPrecedence(t *testing.T) {
	_, err := loadWith(t, []string{"ETCD_NAME=a"}, "--name=a")
	wantRefusal(t, "both", err, "both --name and ETCD_NAME are set")
	_, err = loadWith(t, []string{"ETCD_MAX_TXN_OPS=many"})
	wantRefusal(t, "a bad variable", err, `invalid ETCD_MAX_TXN_OPS "many"`)

	c, err := loadWith(t, []string{"ETCD_NAME=", "ETCD_DATA_DIR=d\r", "ETCD_ROOT_PASSWORD=secret", "ETCDCTL_API=3", "etcd_wal_dir=w"},
		"--name=a", "--name=b", "--feature-gates=InitialCorruptCheck=true", "--feature-gates=SetMemberLocalAddr=true")
	if err != nil || c.Name != "b" || c.DataDir != "d" || c.WALDir != "" || !c.InitialCorruptCheck || !c.DialFromAdvertised ||
		fmt.Sprint(c.Notices) != "[{unrecognized environment variable ETCD_ROOT_PASSWORD no setting has this name}]" {
		t.Errorf("got %+v, %v", c, err)
	}

	path := writeFile(t, "name: f\nlisten-client-urls: http://127.0.0.1:1")
	for _, way := range [][2]string{{"--config-file=" + path, "ETCD_CONFIG_FILE=missing"}, {"--config-file=", "ETCD_CONFIG_FILE=" + path}} {
		c, err = loadWith(t, []string{way[1], "ETCD_NAME=e"}, way[0], "--name=a", "--max-txn-ops=bad")
		if err != nil || c.Name != "f" || len(c.Notices) != 1 || c.Notices[0].Setting != "--max-txn-ops, --name, ETCD_NAME" {
			t.Errorf("%v: got %+v, %v", way, c, err)
		}
	}
}

func TestTwoDashesLeavesOtherWordsAlone(t *testing.T) {
	const line, want = "store run -join -name -auto-tls -name=-x -w json -h -- -name", "store run --join -name --auto-tls --name=-x -w json -h -- -name"
	if got := strings.Join(TwoDashes(strings.Fields(line)), " "); got != want {
		t.Fatalf("got %s", got)
	}
}
