// Package config turns the text of etcd's settings into checked values, with
// etcd's defaults and meanings. It starts nothing and writes nothing.
package config

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/hmetcd/hmetcd/etcdserver"
	"github.com/hmetcd/hmetcd/etcdserver/auth"
	"github.com/hmetcd/hmetcd/multiregion"
)

// Config is the server's settings. The table in settings.go describes each.
type Config struct {
	Name    string
	DataDir string
	WALDir  string

	ListenClientURLs    URLs
	AdvertiseClientURLs URLs
	ListenPeerURLs      URLs
	AdvertisePeerURLs   URLs
	// With any ListenClientHTTPURLs, the client URLs serve gRPC only.
	ListenClientHTTPURLs                URLs
	ListenMetricsURLs                   URLs
	SocketReusePort, SocketReuseAddress bool

	ClientTLS, PeerTLS TLS
	CipherSuites       []uint16
	// Zero leaves a version to Go.
	TLSMinVersion, TLSMaxVersion uint16
	SelfSignedYears              int

	Auth auth.Config

	// In these two, "*" allows all.
	CORS, HostWhitelist                          []string
	EnableGateway, EnablePprof, ExtensiveMetrics bool

	StrictReconfig       bool
	MaxLearners          int
	ForceNewCluster      bool
	InitialCorruptCheck  bool
	AutoCompaction       etcdserver.AutoCompaction
	MaxConcurrentStreams uint32

	// These three matter only to a new data directory. Bootstrap checks them.
	InitialCluster string
	Existing       bool
	Token          string

	Heartbeat       time.Duration
	ElectionTimeout time.Duration
	SnapshotCount   int
	CatchUpEntries  int

	MaxRequestBytes int
	MaxTxnOps       int
	QuotaBytes      int64

	Placement multiregion.Placement

	ProgressInterval  time.Duration
	KeepaliveMinTime  time.Duration
	KeepaliveInterval time.Duration
	KeepaliveTimeout  time.Duration

	LogLevel slog.Level
}

// TLS is the settings of the client side or of the peer side.
type TLS struct {
	CertFile, KeyFile string
	// ClientCertFile and ClientKeyFile, if set, are for the connections that this node opens.
	ClientCertFile, ClientKeyFile string
	TrustedCAFile, CRLFile        string
	ClientCertAuth, Auto          bool
	AllowedCNs, AllowedHostnames  []string
	SkipClientSANVerification     bool
}

// Error is a setting that the operator must change. Its text is one line.
type Error struct{ text string }

func (e *Error) Error() string { return e.text }

func errorf(format string, args ...any) error { return &Error{fmt.Sprintf(format, args...)} }

// Parse reads the settings in given, which is keyed by flag name, and takes
// the defaults of the rest. It fails with an *Error.
func Parse(given map[string]string) (*Config, error) { return parse(given, defaultHost) }

func parse(given map[string]string, host func() string) (*Config, error) {
	c := new(Config)
	for _, s := range settings {
		text, ok := given[s.name]
		if !ok {
			text = s.fallback
		}
		if err := s.set(c, text); err != nil {
			return nil, errorf("invalid --%s %q: %v", s.name, text, err)
		}
	}

	_, listens := given["listen-client-urls"]
	if _, advertises := given["advertise-client-urls"]; listens && !advertises {
		return nil, errorf("--listen-client-urls is set but --advertise-client-urls is not; set it to the URLs that clients should use")
	}
	if c.ElectionTimeout < 5*c.Heartbeat {
		return nil, errorf("--election-timeout (%d ms) is less than 5 times --heartbeat-interval (%d ms); raise the first or lower the second",
			c.ElectionTimeout.Milliseconds(), c.Heartbeat.Milliseconds())
	}
	if err := c.settleMergeBytes(given); err != nil {
		return nil, err
	}

	c.DataDir = cmp.Or(c.DataDir, c.Name+".etcd")
	c.SnapshotCount = cmp.Or(c.SnapshotCount, defaultSnapshotCount)
	c.CatchUpEntries = cmp.Or(c.CatchUpEntries, defaultCatchUpEntries)
	c.ProgressInterval = max(cmp.Or(c.ProgressInterval, defaultProgressInterval), minProgressInterval)
	c.AdvertiseClientURLs = reachable(c.AdvertiseClientURLs, defaultClientURL, c.ListenClientURLs, host)
	c.AdvertisePeerURLs = reachable(c.AdvertisePeerURLs, defaultPeerURL, c.ListenPeerURLs, host)
	if c.Name != defaultName && c.InitialCluster == defaultCluster {
		c.InitialCluster = c.alone()
	}
	return c, nil
}

// settleMergeBytes lets the default follow a small split size down, far enough
// that the halves of a split are not merged again.
func (c *Config) settleMergeBytes(given map[string]string) error {
	p := &c.Placement
	if _, chosen := given["region-merge-bytes"]; !chosen {
		p.MergeBytes = min(p.MergeBytes, p.SplitBytes/6)
	}
	if p.MergeBytes > p.SplitBytes {
		return errorf("--region-merge-bytes (%d) is above --region-split-bytes (%d), so a region could be due to merge and to split at once; lower the first or raise the second",
			p.MergeBytes, p.SplitBytes)
	}
	return nil
}
