package config

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

const (
	peers   = "peer-transport-security:\n  "
	clients = "client-transport-security:\n  "
)

func TestAFileThatStartsEtcdIsTaken(t *testing.T) {
	base := mustParse(t)
	for _, test := range []struct{ text, want, notice string }{
		// Keys out of place.
		{peers + "peer-client-cert-auth: true", "PeerTLS.ClientCertAuth=true", "etcd.yml:2) it is taken as --peer-client-cert-auth"},
		{peers + "peer-allowed-cn: [a]", "PeerTLS.AllowedCNs=[a]", "taken as --peer-cert-allowed-cn"},
		{peers + "cert-allowed-cn: a", "PeerTLS.AllowedCNs=[a]", "taken as --peer-cert-allowed-cn"},
		{peers + "heartbeat-interval: 50", "Heartbeat=50ms", "taken as --heartbeat-interval"},
		{peers + "data-dir: d", "DataDir=d", "taken as --data-dir"},
		{clients + "client-crl-file: l", "ClientTLS.CRLFile=l", "taken as --client-crl-file"},
		{clients + "peer-trusted-ca-file: t", "PeerTLS.TrustedCAFile=t", "taken as --peer-trusted-ca-file"},
		{clients + "tls-min-version: TLS1.3\ncipher-suites: [TLS_AES_128_GCM_SHA256]", "CipherSuites=[4865] TLSMinVersion=772", "cannot be chosen"},
		{clients + peers + "  trusted-ca-file: t", "PeerTLS.TrustedCAFile=t", "taken as --peer-trusted-ca-file"},
		{"peer-allowed-cn: a", "PeerTLS.AllowedCNs=[a]", "taken as --peer-cert-allowed-cn"},
		{"client-trusted-ca-file: t", "ClientTLS.TrustedCAFile=t", "taken as --trusted-ca-file"},
		{"reuse-port: true", "SocketReusePort=true", "taken as --socket-reuse-port"},
		{peers + "force-new-cluster: true", "", "counts only where etcd would read it"},
		{"force-new-cluster: true\nforce-new-cluster:", "", "counts only where etcd would read it"},
		{"discovery-config:\n  client:\n    max-request-bytes: 5\n    secure: {cert: c}", "", "no such setting"},

		// Several keys for one setting.
		{"max-txn-ops: 1\nmax-txn-ops: 2", "MaxTxnOps=2", "etcd.yml:2) gives the same setting another value"},
		{"max-txn-ops: 1\nMAX-TXN-OPS: 2", "MaxTxnOps=1", "etcd.yml:1) gives the same setting another value"},
		{"max-txn-ops: many\nmax-txn-ops: 2", "MaxTxnOps=2", "another value"},
		{"max-txn-ops: 1\n" + peers + "max-txn-ops: 2", "MaxTxnOps=1", "another value"},
		{"data-dir: d\ndata-dir:", "DataDir=d", ""},
		{"<<: {max-txn-ops: 1, peer-client-cert-auth: true}\nmax-txn-ops: 2\npeer-client-cert-auth: false", "MaxTxnOps=2", ""},
		{"<<: [{max-txn-ops: 1}, {max-txn-ops: 2}]", "MaxTxnOps=1", ""},
		{peers + "trusted-ca-file: a\n  peer-trusted-ca-file: a", "PeerTLS.TrustedCAFile=a", ""},
		{peers + "trusted-ca-file: a\n  ca-file: b\npeer-trusted-ca-file: c", "PeerTLS.TrustedCAFile=a", "another value"},
		{peers + "trusted-ca-file: a\n  client-cert-auth: false\n  peer-client-cert-auth: true", "PeerTLS.TrustedCAFile=a", "another value"},
		{peers + "trusted-ca-file: a\n" + peers + "auto-tls: false", "PeerTLS.TrustedCAFile=a", "taken as --peer-trusted-ca-file"},

		// Unknown keys.
		{"hearbeat-interval: 50", "", `hearbeat-interval (` + "\x00" + `:1) there is no such setting; did you mean "heartbeat-interval"?`},
		{"advertise-client-url: https://h:1", "", `did you mean "advertise-client-urls"?`},
		{"ETCD_SNAPSHOT_COUNT: 5", "", `did you mean "snapshot-count"?`},
		{"compaction-mode: revision", "", `the nearest is "auto-compaction-mode"`},
		{"log-dir: l\nssl-dir:\nconfig-file: other\n1: 2\n? [a]\n: b\n\"a\\nb\": c", "", `"a\nb" (`},
		{"data_dir: a\ndata-dir: b", "DataDir=b", `did you mean "data-dir"?`},
		{"data_dir:", "", `did you mean "data-dir"?`},
		{peers + "client-cert-auht: false", "", `did you mean "peer-transport-security.client-cert-auth"?`},
		{peers + "client-cert-auht: true\n  trusted-ca-file: t", "PeerTLS.TrustedCAFile=t", "did you mean"},
		{peers + "insecure-skip-verify: true\n  comment: text", "", "no such setting"},
		{"x-tls: &tls {trusted-ca-file: t}\npeer-transport-security: *tls", "PeerTLS.TrustedCAFile=t", "x-tls"},
		{"max-txn-ops: 1\n---\nmax-txn-ops: 2\nname: other", "MaxTxnOps=1", "a second document starts at line 3"},
		{"max-txn-ops: 1\n---\na: [", "MaxTxnOps=1", "is not YAML"},

		// Values that etcd does not look at, or does not bound.
		{"discovery: https://discovery.example/token", "", "no discovery service"},
		{"discovery-endpoints: h:1", "", "no discovery service"},
		{"proxy: 'on'", "", "no v2 proxy"},
		{"debug: verbose", "", "true or false"},
		{"log-package-levels: {etcdmain: DEBUG}", "", "give one value"},
		{"experimental-max-learners: many", "", "whole number"},
		{"enable-distributed-tracing: true", "", "no distributed tracing"},
		{"metrics: full", "", "basic or extensive"},
		{"log-level: warning", "LogLevel=WARN", ""},
		{"max-request-bytes: 10737418240", "MaxRequestBytes=2146435071", "nearest value"},
		{"self-signed-cert-validity: 9999", "SelfSignedYears=1000", "nearest value"},
		{"auto-compaction-retention: '10000000'", "", "too many hours"},
		{"log-rotation-config-json: none", "", "invalid character"},
		{
			"enable-log-rotation: true\nlog-outputs: [f]\n" + `log-rotation-config-json: '{"filename": "g", "maxage": 2}'`,
			"Log.Outputs=[f] Log.Rotation=&{0 2 0 false false}", "filename",
		},
		{clients + "cert-file: c", "ClientTLS.CertFile=c", "without TLS"},
	} {
		path := writeFile(t, test.text)
		c, err := parseArgs(t, "--config-file", path)
		if err == nil {
			_, err = c.bootstrap(t.Context(), lookup)
		}
		if err != nil {
			t.Errorf("%q: %v", test.text, err)
		} else if got := describe(c, base); got != test.want || !strings.Contains(fmt.Sprint(c.Notices), strings.ReplaceAll(test.notice, "\x00", path)) {
			t.Errorf("%q: got %q and %v", test.text, got, c.Notices)
		}
	}
}

func TestAFileIsRefusedIfItWouldLoseAProtectionOrItsData(t *testing.T) {
	for text, want := range map[string]string{
		"data_dir: d":               `etcd.yml:1) seems to name the --data-dir, and this node would start in another directory: there is no such setting; did you mean "data-dir"?`,
		"dataDir: d":                "--data-dir",
		"data-dri: d":               "--data-dir",
		"data-directory: d":         "--data-dir",
		"ETCD_DATA_DIR: d":          "--data-dir",
		"--data-dir: d":             "--data-dir",
		"etcd:\n  data-dir: d":      "--data-dir",
		"name: a\n---\ndata-dir: d": "a second document starts at line 3",
		"wal_dir: w":                "--wal-dir",

		peers + "client-cert-auht: true":                                  `protection of --peer-client-cert-auth, and this node would go without it: there is no such setting; did you mean "peer-transport-security.client-cert-auth"?`,
		peers + "trusted-ca-flie: t":                                      "--peer-trusted-ca-file",
		peers + "cacert: t":                                               "--peer-trusted-ca-file",
		peers + "client-crl-file: l":                                      "crl-file",
		peers + "trusted-ca-file: t\n  allowed-cns: [a]":                  "--peer-cert-allowed-cn",
		peers + "client-cert-auth: false\n  peer-client-cert-auth: true":  "another value",
		clients + "require-client-cert: true":                             "--client-cert-auth",
		clients + "client-cert-auth: true\n  client-cert-auth: false":     "--client-cert-auth",
		"peer-transport-securty:\n  client-cert-auth: true":               `--peer-client-cert-auth, and this node would go without it: there is no such setting; did you mean "peer-transport-security"?`,
		"auto-tls: true\nclient-transport-security: {auto-tls: false}":    "--auto-tls",
		"tls:\n  cert-file: c":                                            "--cert-file",
		"allowed-cn: [a]":                                                 "cert-allowed-cn",
		"cipher-suite: [TLS_AES_128_GCM_SHA256]":                          "--cipher-suites",
		"tls_min_version: TLS1.3":                                         "--tls-min-version",
		"host-whitelists: h":                                              "--host-whitelist",
		"listen-client-url: https://127.0.0.1:1":                          "--listen-client-urls",
		"name: a\n---\npeer-transport-security: {client-cert-auth: true}": "--peer-client-cert-auth",
	} {
		_, err := parseArgs(t, "--config-file", writeFile(t, text))
		wantRefusal(t, text, err, want)
	}
}

// misspell drops, doubles or changes one letter.
func misspell(random *rand.Rand, word string) string {
	i := random.IntN(len(word) - 1)
	return word[:i] + []string{"", word[i:i+1] + word[i:i+1], "q"}[random.IntN(3)] + word[i+1:]
}

func TestNoSlipOfOneLetterDropsAnEssentialKey(t *testing.T) {
	k := keysOf(new(draft).memberSettings())
	for seed := range uint64(5) {
		random := rand.New(rand.NewPCG(seed, 0))
		for _, key := range slices.Sorted(maps.Keys(k.names)) {
			if !essential(k.names[key]) {
				continue
			}
			words := strings.Split(key, ".")
			i := random.IntN(len(words))
			words[i] = misspell(random, words[i])
			text := strings.Join(words, ":\n  ") + ": https://h:1"
			_, err := parseArgs(t, "--config-file", writeFile(t, text))
			wantRefusal(t, text, err, "seems to")
		}
	}
}

func TestAStoreSkipsAMembersKeys(t *testing.T) {
	const file = "name: s\njoin: h:1\nlisten-peer-urls: http://127.0.0.1:1\nmax-txn-ops: 5\n" + clients + "client-cert-auth: true\n"
	if s, err := loadStore(t, nil, "--config-file", writeFile(t, file)); err != nil || len(s.Notices) != 2 {
		t.Errorf("got %+v, %v", s, err)
	}
	_, err := loadStore(t, nil, "--config-file", writeFile(t, file+"datadir: d"))
	wantRefusal(t, "datadir", err, "--data-dir")
}

func TestAFirstStartBlamesWhatWasGiven(t *testing.T) {
	for text, want := range map[string]string{
		"name: a,b": `etcd.yml:1) "a,b": a new member's name can have no comma`,
		"name: a=b": "no equals sign",
		"initial-advertise-peer-urls: http://192.0.2.1:1": "give --name, or --initial-cluster default=http://192.0.2.1:1",
		"initial-cluster: a=http://localhost:2380":        `etcd.yml:1) has no member named "default"; add "default=http://localhost:2380" to it or change the default --name`,
		"initial-cluster: default=http://192.0.2.1:1":     "but the default --initial-advertise-peer-urls is",
		"discovery-config: {client: {endpoints: [h:1]}}":  "no discovery service",
	} {
		_, err := mustReadFile(t, text).bootstrap(t.Context(), lookup)
		wantRefusal(t, text, err, want)
	}
	for arg, want := range map[string]string{"--name=a,b": `invalid --name "a,b"`, "--name= a": "no space", "--discovery-endpoints=h:1": "no discovery service"} {
		_, err := mustParse(t, arg).bootstrap(t.Context(), lookup)
		wantRefusal(t, arg, err, want)
	}
}
