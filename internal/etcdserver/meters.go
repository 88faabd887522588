package etcdserver

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// The first bounds of etcd's histograms, on which its alerts' quantiles depend.
const (
	firstDiskBound      = time.Millisecond
	firstRoundTripBound = 100 * time.Microsecond
	latencyBuckets      = 16
)

// meters measures what a node's disks, network and clients do. Any goroutine may use it.
type meters struct {
	walSyncs, engineWrites, engineFlushes stopwatch
	// These two time the member's KV service.
	reads, writes stopwatch
	walBytes      atomic.Uint64
	peers         *meteredNetwork
}

func newMeters() *meters {
	m := new(meters)
	m.walSyncs.first, m.engineWrites.first, m.engineFlushes.first = firstDiskBound, firstDiskBound, firstDiskBound
	m.reads.first, m.writes.first = firstRoundTripBound, firstRoundTripBound
	return m
}

func (m *meters) wal(d disk.Dir) disk.Dir { return meteredDir{d, m} }

func (m *meters) engine(e engine.Engine) engine.Engine { return meteredEngine{e, m} }

func (m *meters) network(n peer.Network) peer.Network {
	m.peers = newMeteredNetwork(n)
	return m.peers
}

// Latencies is how long something has taken, each time since the node started.
type Latencies struct {
	// Within[i] of them took no more than First<<i.
	First  time.Duration
	Within [latencyBuckets]uint64
	Count  uint64
	Sum    time.Duration
}

// stopwatch gathers Latencies without a lock.
type stopwatch struct {
	first time.Duration
	// The last count is of those beyond every bound.
	counts [latencyBuckets + 1]atomic.Uint64
	sum    atomic.Int64
}

func (s *stopwatch) since(start time.Time) { s.add(time.Since(start)) }

func (s *stopwatch) add(d time.Duration) {
	s.counts[min(bits.Len64(uint64(max(d-1, 0)/s.first)), latencyBuckets)].Add(1)
	s.sum.Add(int64(d))
}

func (s *stopwatch) read() Latencies {
	l := Latencies{First: s.first, Sum: time.Duration(s.sum.Load())}
	for i := range l.Within {
		l.Count += s.counts[i].Load()
		l.Within[i] = l.Count
	}
	l.Count += s.counts[latencyBuckets].Load()
	return l
}

type meteredDir struct {
	disk.Dir
	meters *meters
}

func (d meteredDir) Create(name string) (disk.File, error) { return d.meter(d.Dir.Create(name)) }

func (d meteredDir) Open(name string) (disk.File, error) { return d.meter(d.Dir.Open(name)) }

func (d meteredDir) meter(f disk.File, err error) (disk.File, error) {
	if err != nil {
		return nil, err
	}
	return meteredFile{f, d.meters}, nil
}

type meteredFile struct {
	disk.File
	meters *meters
}

func (f meteredFile) WriteAt(p []byte, offset int64) (int, error) {
	n, err := f.File.WriteAt(p, offset)
	f.meters.walBytes.Add(uint64(n))
	return n, err
}

func (f meteredFile) Sync() error {
	defer f.meters.walSyncs.since(time.Now())
	return f.File.Sync()
}

type meteredEngine struct {
	engine.Engine
	meters *meters
}

func (e meteredEngine) Write(entries []engine.Entry) (engine.Ticket, error) {
	if len(entries) > 0 {
		defer e.meters.engineWrites.since(time.Now())
	}
	return e.Engine.Write(entries)
}

func (e meteredEngine) Flush() error {
	defer e.meters.engineFlushes.since(time.Now())
	return e.Engine.Flush()
}
