// Package config turns the text of etcd's settings into checked values, with
// etcd's defaults and meanings. It starts nothing and writes nothing.
package config

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/hmetcd/hmetcd/internal/compat/logging"
	"github.com/hmetcd/hmetcd/internal/etcdserver"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/multiregion"
)

// Config is the server's settings. The table in settings.go describes each.
type Config struct {
	Name    string
	DataDir string
	WALDir  string
	// SnapshotScratchDir is where the file of a backup is built. Empty means the data directory.
	SnapshotScratchDir string

	ListenClientURLs    URLs
	AdvertiseClientURLs URLs
	ListenPeerURLs      URLs
	AdvertisePeerURLs   URLs
	// With any ListenClientHTTPURLs, the client URLs serve gRPC only.
	ListenClientHTTPURLs                URLs
	ListenMetricsURLs                   URLs
	SocketReusePort, SocketReuseAddress bool
	// DialFromAdvertised makes connections to peers leave from an advertised address.
	DialFromAdvertised bool

	ClientTLS, PeerTLS TLS
	CipherSuites       []uint16
	// Zero leaves a version to Go.
	TLSMinVersion, TLSMaxVersion uint16
	SelfSignedYears              int

	Auth auth.Config

	// In these two, "*" allows all. With no CORS, that depends on whether auth is on.
	CORS, HostWhitelist                                    []string
	EnableGateway, EnableUI, EnablePprof, ExtensiveMetrics bool

	StrictReconfig       bool
	MaxLearners          int
	ForceNewCluster      bool
	InitialCorruptCheck  bool
	CorruptCheckInterval time.Duration
	AutoCompaction       etcdserver.AutoCompaction
	MaxConcurrentStreams uint32

	// These matter only to a new data directory. Bootstrap checks them.
	InitialCluster     string
	SRVDomain, SRVName string
	Existing           bool
	Token              string
	// given lets Bootstrap blame the settings that the operator wrote.
	given given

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
	Log      logging.Options

	// Notices is what the operator should be told about the settings, once there is a log.
	Notices []Notice
}

// Notice is a remark about a setting that is not worth a refusal.
type Notice struct {
	Message string
	// Setting is spelt as it was given. Its value is left out, for it may be a secret.
	Setting string
	Reason  string
}

// Error is a setting that the operator must change. Its text is one line.
type Error struct{ text string }

func (e *Error) Error() string { return e.text }

func errorf(format string, args ...any) error { return &Error{fmt.Sprintf(format, args...)} }
