package config

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/hmetcd/hmetcd/internal/compat/logging"
)

const (
	defaultName             = "default"
	defaultClientURL        = "http://localhost:2379"
	defaultPeerURL          = "http://localhost:2380"
	defaultCluster          = defaultName + "=" + defaultPeerURL
	defaultSnapshotCount    = 10000
	defaultCatchUpEntries   = 5000
	defaultProgressInterval = 10 * time.Minute
	minProgressInterval     = 100 * time.Millisecond
	defaultTokenSeconds     = 300
	maxElectionMillis       = 50000
	// maxRequestLimit is the highest --max-request-bytes. It keeps a request and its wrapping
	// inside gRPC's 2 GiB.
	maxRequestLimit = math.MaxInt32 - 1<<20
)

// setting is one row of the table: a flag, an environment variable and a key of the configuration
// file at once. Its value is always parsed from text, so it does not matter which of the three gave
// it.
type setting struct {
	name        string
	defaultText string
	// usage is the help text, with the name of the value in back quotes, as pflag expects. A
	// setting without one is hidden from the help.
	usage string
	value
}

// draft is a Config while it is being read. The table's rows point at its fields. Those outside
// Config are intermediate values, from which others are settled.
type draft struct {
	Config
	// Only a store has these.
	join   string
	client Client

	fromFile            bool
	compactByRevision   bool
	compactHashCheck    bool
	compactHashInterval time.Duration
	rotateLog           bool
	rotation            logging.Rotation
}

// section is a group of settings that the help shows under one title.
type section struct {
	title    string
	settings table
}

// sections returns a member's settings. They are read in this order, so a reader may use the value
// of a setting above its own.
func (d *draft) sections() []section {
	return []section{
		{"Addresses", d.addressSettings()}, {"Node", d.nodeSettings()}, {"Cluster", d.clusterSettings()},
		{"Limits and compaction", d.limitSettings()}, {"Regions", d.regionSettings()}, {"Connections", d.connectionSettings()},
		{"HTTP", d.httpSettings()}, {"Auth", d.authSettings()},
		{"TLS with clients", d.clientTLSSettings()}, {"TLS between nodes", d.peerTLSSettings()}, {"Log", d.logSettings()},
		{"etcd's others", slices.Concat(d.unsupportedSettings(), d.olderSettings())},
	}
}

func (d *draft) memberSettings() (all table) {
	for _, s := range d.sections() {
		all = append(all, s.settings...)
	}
	return all
}

func (d *draft) addressSettings() []setting {
	return []setting{
		{"name", defaultName, "this member's `name`", text(&d.Name, nonEmpty)},
		{"listen-peer-urls", defaultPeerURL, "`URLs` to accept other members on", several(&d.ListenPeerURLs, listenURLs)},
		{"initial-advertise-peer-urls", defaultPeerURL, "`URLs` at which other members reach this one", several(&d.AdvertisePeerURLs, AdvertisedURLs)},
		{"listen-client-urls", defaultClientURL, "`URLs` to accept clients on", several(&d.ListenClientURLs, listenURLs)},
		{"advertise-client-urls", defaultClientURL, "`URLs` at which clients reach this member", several(&d.AdvertiseClientURLs, AdvertisedURLs)},
		{"listen-client-http-urls", "", "`URLs` to serve HTTP on, which leaves --listen-client-urls to gRPC", several(&d.ListenClientHTTPURLs, optionalListenURLs)},
		{"listen-metrics-urls", "", "further `URLs` to serve metrics and health on", several(&d.ListenMetricsURLs, optionalListenURLs)},
	}
}

// nodeSettings returns the general settings that members and stores share.
func (d *draft) nodeSettings() []setting {
	return []setting{
		{configFile, "", "`path` of a YAML file of settings; with it, other flags and variables are ignored", text(new(string), anyText)},
		{"data-dir", "", "`path` of the data directory (default \"<name>.etcd\")", text(&d.DataDir, anyText)},
		{"wal-dir", "", "`path` of a directory for the write-ahead log, apart from the data directory", text(&d.WALDir, anyText)},
		{"heartbeat-interval", "100", "`milliseconds` between a leader's heartbeats", number(&d.Heartbeat, millis)},
		{"election-timeout", "1000", "`milliseconds` without a leader before an election", number(&d.ElectionTimeout, millis)},
		{"socket-reuse-port", "false", "set SO_REUSEPORT on the listeners", boolean(&d.SocketReusePort)},
		{"socket-reuse-address", "false", "set SO_REUSEADDR on the listeners, which they have anyway", boolean(&d.SocketReuseAddress)},
		{"corrupt-check-time", "0s", "`duration` between two checks of this node's store, beside the other replicas; 0 for 12h", period(&d.CorruptCheckInterval, duration)},
	}
}

func (d *draft) clusterSettings() []setting {
	return []setting{
		{"initial-cluster", defaultCluster, "the cluster's first members, as `name=URL,...`", several(&d.InitialCluster, anyText)},
		{"initial-cluster-state", "new", "`state` of the cluster that a new data directory joins: new or existing", text(&d.Existing, either("new", "existing"))},
		{"initial-cluster-token", "etcd-cluster", "`text` that tells this cluster from others with the same URLs", text(&d.Token, anyText)},
		{"discovery-srv", "", "`domain` whose SRV records list the first members, in place of --initial-cluster", text(&d.SRVDomain, anyText)},
		{"discovery-srv-name", "", "`suffix` of the SRV services' names, to tell clusters in one domain apart", text(&d.SRVName, anyText)},
		{"strict-reconfig-check", "true", "refuse a change of members that would lose the quorum", boolean(&d.StrictReconfig)},
		{"max-learners", "1", "most `learners` in the cluster", number(&d.MaxLearners, between(0, math.MaxInt))},
		{"force-new-cluster", "false", "make this member a cluster of its own, after the others are lost", boolean(&d.ForceNewCluster)},
		{featureGates, "", "`gates` as Name=true,...; InitialCorruptCheck compares this member's keys with the others' before it serves", value{gatesKind, d.setGates}},
		{"compact-hash-check-time", "1m0s", "the `duration` that replaces --corrupt-check-time, if it is shorter and the CompactHashCheck gate is on", period(&d.compactHashInterval, atLeast(time.Millisecond))},
		{"snapshot-scratch-dir", "", "`path` of a directory in which to build the file for etcdctl snapshot save (default the data directory)",
			text(&d.SnapshotScratchDir, anyText)},
		{"snapshot-count", strconv.Itoa(defaultSnapshotCount), "log `entries` between snapshots", number(&d.SnapshotCount, upTo(0, math.MaxInt))},
		{"snapshot-catchup-entries", strconv.Itoa(defaultCatchUpEntries), "log `entries` kept behind a snapshot for slow followers",
			number(&d.CatchUpEntries, upTo(0, math.MaxInt))},
	}
}

func (d *draft) limitSettings() []setting {
	return []setting{
		{"max-request-bytes", "1572864", "size of the largest write, in `bytes`", number(&d.MaxRequestBytes, upTo(1, maxRequestLimit))},
		{"max-txn-ops", "128", "most `operations` in a transaction", number(&d.MaxTxnOps, upTo(0, math.MaxInt))},
		{"quota-backend-bytes", "0", "`bytes` of keys and values at which the NOSPACE alarm is raised; 0 or less for no quota",
			number(&d.QuotaBytes, between[int64](math.MinInt64, math.MaxInt64))},
		{"auto-compaction-mode", "periodic", "`mode` of --auto-compaction-retention: periodic or revision", text(&d.compactByRevision, either("periodic", "revision"))},
		{"auto-compaction-retention", "0", "`history` to keep: hours or a duration, or else revisions; 0 keeps all", text(&d.AutoCompaction, d.retention)},
	}
}

func (d *draft) regionSettings() []setting {
	p := &d.Placement
	return []setting{
		{"region-split-bytes", "67108864", "size in `bytes` above which a region splits", number(&p.SplitBytes, between[int64](1, math.MaxInt64))},
		{"region-merge-bytes", "10000000", "size in `bytes` below which a region merges into a neighbour; if left out, at most a sixth of --region-split-bytes",
			number(&p.MergeBytes, between[int64](0, math.MaxInt64))},
		{"region-merge-delay", "10m0s", "`duration` after a region's last split before it may merge", period(&p.MergeDelay, atLeast(0))},
		{"region-merge-timeout", "3s", "`duration` after which a merge that is not decided rolls back", period(&p.MergeTimeout, atLeast(time.Millisecond))},
		{"region-replicas", "0", "`number` of replicas of each region; 0 for one on every member and none on stores", number(&p.Replicas, between(0, math.MaxInt))},
		{"region-rebuild-delay", "1m0s", "`duration` that a node stays dead before its replicas are rebuilt elsewhere", period(&p.RebuildDelay, atLeast(time.Millisecond))},
	}
}

func (d *draft) connectionSettings() []setting {
	return []setting{
		{"watch-progress-notify-interval", defaultProgressInterval.String(), "`duration` between progress notifications to an idle watch", period(&d.ProgressInterval, duration)},
		{"grpc-keepalive-min-time", "5s", "shortest `duration` that a client may leave between pings", period(&d.KeepaliveMinTime, duration)},
		{"grpc-keepalive-interval", "2h", "`duration` of silence after which a client is pinged", period(&d.KeepaliveInterval, duration)},
		{"grpc-keepalive-timeout", "20s", "`duration` that a client has to answer a ping", period(&d.KeepaliveTimeout, duration)},
		{"max-concurrent-streams", "4294967295", "most `streams` on one client's connection", number(&d.MaxConcurrentStreams, between[uint32](0, math.MaxUint32))},
	}
}

func (d *draft) httpSettings() []setting {
	return []setting{
		{"enable-grpc-gateway", "true", "serve the JSON gateway under /v3", boolean(&d.EnableGateway)},
		{"enable-ui", "true", "serve the status page under /ui/", boolean(&d.EnableUI)},
		{"enable-pprof", "false", "serve profiles under /debug/pprof", boolean(&d.EnablePprof)},
		{"metrics", "basic", "`detail` of the metrics: basic, or extensive for histograms of gRPC calls", text(&d.ExtensiveMetrics, metricsDetail)},
		{"cors", "", "`origins` whose pages may call the HTTP API, or * (default all with auth on, and otherwise only local ones)", several(&d.CORS, list)},
		{"host-whitelist", "*", "`hosts` that a request without TLS may name", several(&d.HostWhitelist, listOrAll)},
	}
}

func (d *draft) authSettings() []setting {
	return []setting{
		{"auth-token", "simple", "`kind` of token: simple, or jwt,sign-method=...,priv-key=...,pub-key=...,ttl=...", text(&d.Auth.Token, anyText)},
		{"auth-token-ttl", strconv.Itoa(defaultTokenSeconds), "`seconds` that an unused simple token lasts", number(&d.Auth.TokenTTL, tokenSeconds)},
		{"bcrypt-cost", strconv.Itoa(defaultBcryptCost), "`cost` of hashing a password, from 4 to 31", number(&d.Auth.BcryptCost, d.bcryptCost)},
	}
}

func (d *draft) clientTLSSettings() []setting {
	t := &d.ClientTLS
	return []setting{
		{"cert-file", "", "`path` of the certificate shown to clients", text(&t.CertFile, anyText)},
		{"key-file", "", "`path` of its key", text(&t.KeyFile, anyText)},
		{"auto-tls", "false", "show clients a self-signed certificate", boolean(&t.Auto)},
		{"trusted-ca-file", "", "`path` of the authorities that must have signed a client's certificate", text(&t.TrustedCAFile, anyText)},
		{"client-cert-auth", "false", "require a client's certificate, and let its common name stand for a user", boolean(&t.ClientCertAuth)},
		{"client-crl-file", "", "`path` of a list of revoked clients' certificates", text(&t.CRLFile, anyText)},
		{"client-cert-allowed-cn", "", "common `names`, one of which a client's certificate must have", several(&t.AllowedCNs, list)},
		{"client-cert-allowed-hostname", "", "`hosts`, for one of which a client's certificate must be valid", several(&t.AllowedHostnames, list)},
	}
}

// peerTLSSettings returns TLS settings that members and stores share. The last four also apply to
// TLS with clients.
func (d *draft) peerTLSSettings() []setting {
	t := &d.PeerTLS
	return []setting{
		{"peer-cert-file", "", "`path` of the certificate shown to other nodes", text(&t.CertFile, anyText)},
		{"peer-key-file", "", "`path` of its key", text(&t.KeyFile, anyText)},
		{"peer-client-cert-file", "", "`path` of another certificate, for the connections that this node opens", text(&t.ClientCertFile, anyText)},
		{"peer-client-key-file", "", "`path` of its key", text(&t.ClientKeyFile, anyText)},
		{"peer-auto-tls", "false", "encrypt between nodes with self-signed certificates, and verify nobody", boolean(&t.Auto)},
		{"peer-trusted-ca-file", "", "`path` of the authorities that must have signed a node's certificate", text(&t.TrustedCAFile, anyText)},
		{"peer-client-cert-auth", "false", "require a certificate of a node that connects", boolean(&t.ClientCertAuth)},
		{"peer-crl-file", "", "`path` of a list of revoked nodes' certificates", text(&t.CRLFile, anyText)},
		{"peer-cert-allowed-cn", "", "common `names`, one of which a node's certificate must have", several(&t.AllowedCNs, list)},
		{"peer-cert-allowed-hostname", "", "`hosts`, for one of which a node's certificate must be valid", several(&t.AllowedHostnames, list)},
		{"peer-skip-client-san-verification", "false", "let a node connect from an address that its certificate does not name", boolean(&t.SkipClientSANVerification)},
		{"self-signed-cert-validity", "1", "`years` that a self-signed certificate lasts", number(&d.SelfSignedYears, upTo(0, 1000))},
		{"cipher-suites", "", "the `suites` allowed in TLS 1.2 (default Go's)", several(&d.CipherSuites, cipherSuites)},
		{"tls-min-version", "TLS1.2", "oldest `version` allowed: TLS1.2 or TLS1.3", text(&d.TLSMinVersion, tlsVersion)},
		{"tls-max-version", "", "newest `version` allowed: TLS1.2 or TLS1.3", text(&d.TLSMaxVersion, tlsVersion)},
	}
}

// logSettings returns the log's settings, which members and stores share.
func (d *draft) logSettings() []setting {
	return []setting{
		{"log-level", "info", "lowest `level` logged: debug, info, warn, error, panic or fatal", text(&d.LogLevel, logging.ParseLevel)},
		{"log-format", "json", "`format` of the log: json or console", text(&d.Log.Console, either("json", "console"))},
		{"log-outputs", "default", "`targets` of the log: stderr (the default), stdout, systemd/journal or paths", several(&d.Log.Outputs, list)},
		{"enable-log-rotation", "false", "rotate the one file among --log-outputs", boolean(&d.rotateLog)},
		{"log-rotation-config-json", `{"maxsize": 100}`, "`JSON` with maxsize (MiB), maxage (days), maxbackups, localtime and compress", text(&d.rotation, d.logRotation)},
	}
}
