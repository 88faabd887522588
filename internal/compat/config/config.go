// Package config turns the text of etcd's settings into checked values, with etcd's defaults and
// meanings. It starts nothing and writes nothing.
//
// Every setting is a row of the table in settings.go, and is read in three stages. sources.go
// gathers its text from a flag, a variable or the configuration file (file.go). The row's reader
// parses that text (values.go). parse.go then settles the values that depend on one another. A
// store's settings (store.go) are mostly rows of the same table, read in the same way.
package config

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/hmetcd/hmetcd/internal/compat/logging"
	"github.com/hmetcd/hmetcd/internal/etcdserver"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
)

// Config is a node's settings. The table in settings.go gives each one's flag, default and meaning.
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
	// If there are any ListenClientHTTPURLs, the client URLs serve only gRPC.
	ListenClientHTTPURLs                URLs
	ListenMetricsURLs                   URLs
	SocketReusePort, SocketReuseAddress bool
	// DialFromAdvertised makes connections to peers leave from an advertised address.
	DialFromAdvertised bool

	ClientTLS, PeerTLS TLS
	CipherSuites       []uint16
	// A version of zero means Go's default.
	TLSMinVersion, TLSMaxVersion uint16
	SelfSignedYears              int

	Auth auth.Config

	// In these two lists, "*" allows all. An empty CORS allows all origins while auth is on, and
	// only local pages and the member's own while it is off.
	CORS, HostWhitelist                                    []string
	EnableGateway, EnableUI, EnablePprof, ExtensiveMetrics bool

	StrictReconfig       bool
	MaxLearners          int
	ForceNewCluster      bool
	InitialCorruptCheck  bool
	CorruptCheckInterval time.Duration
	AutoCompaction       etcdserver.AutoCompaction
	MaxConcurrentStreams uint32

	// These matter only to a new data directory, so Bootstrap checks them and Load does not.
	InitialCluster     string
	SRVDomain, SRVName string
	Existing           bool
	Token              string
	// given is kept so that Bootstrap's errors can name settings as the operator wrote them.
	given given

	Heartbeat       time.Duration
	ElectionTimeout time.Duration
	SnapshotCount   int
	CatchUpEntries  int

	MaxRequestBytes int
	MaxTxnOps       int
	QuotaBytes      int64

	Placement plan.Policy

	ProgressInterval  time.Duration
	KeepaliveMinTime  time.Duration
	KeepaliveInterval time.Duration
	KeepaliveTimeout  time.Duration

	LogLevel slog.Level
	Log      logging.Options

	// Notices is what the caller should log about the settings, once it has opened the log.
	Notices []Notice
}

// Notice is a warning about a setting that does not stop the node from starting.
type Notice struct {
	Message string
	// Setting is spelt as the operator gave it. Its value is left out, because that may be a
	// secret.
	Setting string
	Reason  string
}

// Error reports a setting that the operator must change. Its text is one line.
type Error struct{ text string }

func (e *Error) Error() string { return e.text }

func errorf(format string, args ...any) error { return &Error{fmt.Sprintf(format, args...)} }
