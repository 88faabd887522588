package config

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/hmetcd/hmetcd/compat/logging"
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
	maxElectionMillis       = 50000
	// maxRequestLimit keeps a request and its wrapping inside gRPC's 2 GiB.
	maxRequestLimit = math.MaxInt32 - 1<<20
)

// A setting is read from text, so that it does not matter where the text came from.
type setting struct {
	name     string
	fallback string
	// usage names the value's kind in back quotes, as pflag expects.
	usage string
	set   func(*Config, string) error
}

var settings = []setting{
	{"name", defaultName, "this member's `name`",
		field(nonEmpty, func(c *Config) *string { return &c.Name })},
	{"data-dir", "", "`path` of the data directory (default \"<name>.etcd\")",
		field(anyText, func(c *Config) *string { return &c.DataDir })},

	{"listen-client-urls", defaultClientURL, "`URLs` to accept clients on",
		field(listenURLs, func(c *Config) *URLs { return &c.ListenClientURLs })},
	{"advertise-client-urls", defaultClientURL, "`URLs` at which clients reach this member",
		field(advertisedURLs, func(c *Config) *URLs { return &c.AdvertiseClientURLs })},
	{"listen-peer-urls", defaultPeerURL, "`URLs` to accept other members on",
		field(listenURLs, func(c *Config) *URLs { return &c.ListenPeerURLs })},
	{"initial-advertise-peer-urls", defaultPeerURL, "`URLs` at which other members reach this one",
		field(advertisedURLs, func(c *Config) *URLs { return &c.AdvertisePeerURLs })},

	{"initial-cluster", defaultCluster, "the cluster's first members, as `name=URL,...`",
		field(anyText, func(c *Config) *string { return &c.InitialCluster })},
	{"initial-cluster-state", "new", "`state` of the cluster that a new data directory joins: new or existing",
		field(isExisting, func(c *Config) *bool { return &c.Existing })},
	{"initial-cluster-token", "etcd-cluster", "`text` that tells this cluster from others with the same URLs",
		field(anyText, func(c *Config) *string { return &c.Token })},

	{"heartbeat-interval", "100", "`milliseconds` between a leader's heartbeats",
		field(millis, func(c *Config) *time.Duration { return &c.Heartbeat })},
	{"election-timeout", "1000", "`milliseconds` without a leader before an election",
		field(millis, func(c *Config) *time.Duration { return &c.ElectionTimeout })},
	{"snapshot-count", strconv.Itoa(defaultSnapshotCount), "log `entries` between snapshots",
		field(between(0, math.MaxInt), func(c *Config) *int { return &c.SnapshotCount })},
	{"snapshot-catchup-entries", strconv.Itoa(defaultCatchUpEntries), "log `entries` kept behind a snapshot for slow followers",
		field(between(0, math.MaxInt), func(c *Config) *int { return &c.CatchUpEntries })},

	{"max-request-bytes", "1572864", "size of the largest write, in `bytes`",
		field(between(1, maxRequestLimit), func(c *Config) *int { return &c.MaxRequestBytes })},
	{"max-txn-ops", "128", "most `operations` in a transaction",
		field(between(0, math.MaxInt), func(c *Config) *int { return &c.MaxTxnOps })},
	{"quota-backend-bytes", "0", "`bytes` of keys and values at which the NOSPACE alarm is raised; 0 or less for no quota",
		field(between[int64](math.MinInt64, math.MaxInt64), func(c *Config) *int64 { return &c.QuotaBytes })},

	{"region-split-bytes", "67108864", "size in `bytes` above which a region splits",
		field(between[int64](1, math.MaxInt64), func(c *Config) *int64 { return &c.Placement.SplitBytes })},
	{"region-merge-bytes", "10000000", "size in `bytes` below which a region merges into a neighbour; if left out, at most a sixth of --region-split-bytes",
		field(between[int64](0, math.MaxInt64), func(c *Config) *int64 { return &c.Placement.MergeBytes })},
	{"region-merge-delay", "10m0s", "`duration` after a region's last split before it may merge",
		field(atLeast(0), func(c *Config) *time.Duration { return &c.Placement.MergeDelay })},
	{"region-merge-timeout", "3s", "`duration` after which a merge that is not decided rolls back",
		field(atLeast(time.Millisecond), func(c *Config) *time.Duration { return &c.Placement.MergeTimeout })},
	{"region-replicas", "0", "`number` of replicas of each region; 0 for one on every member and none on stores",
		field(between(0, math.MaxInt), func(c *Config) *int { return &c.Placement.Replicas })},
	{"region-rebuild-delay", "1m0s", "`duration` that a node stays dead before its replicas are rebuilt elsewhere",
		field(atLeast(time.Millisecond), func(c *Config) *time.Duration { return &c.Placement.RebuildDelay })},

	{"watch-progress-notify-interval", defaultProgressInterval.String(), "`duration` between progress notifications to an idle watch",
		field(duration, func(c *Config) *time.Duration { return &c.ProgressInterval })},
	{"grpc-keepalive-min-time", "5s", "shortest `duration` that a client may leave between pings",
		field(duration, func(c *Config) *time.Duration { return &c.KeepaliveMinTime })},
	{"grpc-keepalive-interval", "2h", "`duration` of silence after which a client is pinged",
		field(duration, func(c *Config) *time.Duration { return &c.KeepaliveInterval })},
	{"grpc-keepalive-timeout", "20s", "`duration` that a client has to answer a ping",
		field(duration, func(c *Config) *time.Duration { return &c.KeepaliveTimeout })},

	{"log-level", "info", "lowest `level` logged: debug, info, warn, error, panic or fatal",
		func(c *Config, text string) (err error) {
			c.LogLevel, err = logging.ParseLevel(text)
			return err
		}},
}

// AddFlags defines a flag for every setting.
func AddFlags(flags *pflag.FlagSet) {
	for _, s := range settings {
		flags.String(s.name, s.fallback, s.usage)
	}
}

// Given returns, for Parse, the flags that were on the command line.
func Given(flags *pflag.FlagSet) map[string]string {
	given := map[string]string{}
	flags.Visit(func(f *pflag.Flag) { given[f.Name] = f.Value.String() })
	return given
}

func field[T any](read func(string) (T, error), at func(*Config) *T) func(*Config, string) error {
	return func(c *Config, text string) (err error) {
		*at(c), err = read(text)
		return err
	}
}

func anyText(text string) (string, error) { return text, nil }

func nonEmpty(text string) (string, error) {
	if text == "" {
		return "", errors.New("give a value or leave the flag out")
	}
	return text, nil
}

func isExisting(text string) (bool, error) {
	if text != "new" && text != "existing" {
		return false, errors.New("use new or existing")
	}
	return text == "existing", nil
}

func between[T int | int64](least, most T) func(string) (T, error) {
	return func(text string) (T, error) {
		// Base 0 takes what Go's flag package takes, and so what etcd takes.
		n, err := strconv.ParseInt(text, 0, 64)
		switch {
		case errors.Is(err, strconv.ErrSyntax):
			return 0, errors.New("use a whole number without a unit")
		case err != nil || n < int64(least) || n > int64(most):
			return 0, fmt.Errorf("use a number from %d to %d", least, most)
		}
		return T(n), nil
	}
}

func millis(text string) (time.Duration, error) {
	n, err := between(1, maxElectionMillis)(text)
	return time.Duration(n) * time.Millisecond, err
}

// duration reads a negative value as zero, because etcd treats the two alike.
func duration(text string) (time.Duration, error) {
	d, err := atLeast(math.MinInt64)(text)
	return max(d, 0), err
}

func atLeast(least time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		switch {
		case err != nil:
			return 0, errors.New("use a number with a unit, such as 500ms, 5s or 10m")
		case d < least:
			return 0, fmt.Errorf("use %v or more", least)
		}
		return d, nil
	}
}
