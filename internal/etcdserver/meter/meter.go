// Package meter measures a node's disks, its network and its clients' calls. It
// wraps the WAL's directory, the engine and the peer network, and keeps what it
// sees in counters and in Prometheus' histograms. It serves nothing itself.
package meter

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// buckets is the number of each histogram's bounds. Each bound is twice the one before.
const buckets = 16

// The first bounds are those of etcd's histograms, on which the quantiles of its alerts depend.
const (
	firstDiskBound      = time.Millisecond
	firstRoundTripBound = 100 * time.Microsecond
)

// Meters is a node's measurements. Any goroutine may use it.
type Meters struct {
	WALSyncs, EngineWrites, EngineFlushes prometheus.Histogram
	// Reads and Writes time the calls of the member's KV service, for the status page.
	Reads, Writes prometheus.Histogram
	WALBytes      atomic.Uint64
}

// New returns meters that have measured nothing.
func New() *Meters {
	return &Meters{
		WALSyncs:      newHistogram("etcd_disk_wal_fsync_duration_seconds", "Syncs of the WAL.", firstDiskBound, nil),
		EngineWrites:  newHistogram("etcd_disk_backend_commit_duration_seconds", "Writes of a batch to Badger, which do not sync.", firstDiskBound, nil),
		EngineFlushes: newHistogram("hmetcd_disk_backend_flush_duration_seconds", "Flushes that made Badger's writes durable. No client waits for one.", firstDiskBound, nil),
		Reads:         newHistogram("reads", "", firstRoundTripBound, nil),
		Writes:        newHistogram("writes", "", firstRoundTripBound, nil),
	}
}

func newHistogram(name, help string, first time.Duration, labels prometheus.Labels) prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: name, Help: help, ConstLabels: labels, Buckets: prometheus.ExponentialBuckets(first.Seconds(), 2, buckets),
	})
}

func observeSince(h prometheus.Histogram, start time.Time) { h.Observe(time.Since(start).Seconds()) }
