package etcdserver

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
)

// process is the real loop, disks and network beneath a node.
type process struct {
	config    Config
	dir       *datadir.Dir
	identity  datadir.Identity
	boot      journal.Boot
	loop      *loop.Real
	transport *peer.Transport
	engine    *engine.Badger
	meters    *meters
	env       multiregion.Env
	// known are the cluster's nodes. They belong to the loop.
	known []datadir.Peer

	stopping context.Context
	stop     context.CancelFunc
	// chores are goroutines that end with stopping.
	chores sync.WaitGroup
	failed chan error
	// cause is the first failure.
	cause atomic.Pointer[error]
	close func() error
}

type greeter = func(ctx context.Context, request []byte) ([]byte, error)

func openProcess(c Config, identify func(*datadir.Dir) (datadir.Identity, error), greet greeter) (*process, error) {
	dir, err := datadir.Open(c.DataDir)
	if err != nil {
		return nil, err
	}
	p := &process{config: c, dir: dir, loop: loop.NewReal(), meters: newMeters(), failed: make(chan error, 1)}
	p.stopping, p.stop = context.WithCancel(context.Background())
	p.close = sync.OnceValue(p.release)
	if err = prepareDirectory(dir, c); err == nil {
		p.identity, err = identify(dir)
	}
	if err == nil {
		err = dir.Settle(c.Logger)
	}
	if err == nil {
		err = p.open(c, greet)
	}
	if err != nil {
		return nil, p.abandon(err)
	}
	return p, nil
}

func (p *process) open(c Config, greet greeter) error {
	p.transport = peer.NewTransport(peer.Config{
		Cluster: p.identity.Cluster, Lineage: p.identity.Lineage, Self: p.identity.Node,
		Loop: p.loop, Listeners: c.PeerListeners, Dial: c.PeerDial, Logger: c.Logger, Greet: greet,
	})
	p.env = multiregion.Env{
		Self:            p.identity.Node,
		Loop:            p.loop,
		Network:         p.meters.network(p.transport),
		Rand:            rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
		Logger:          c.Logger,
		Fail:            p.fail,
		ElectionTimeout: c.ElectionTimeout,
		Reseeded:        p.identity.Reseeded,
	}
	if err := p.openHost(c); err != nil {
		return err
	}
	boot, err := p.dir.NextBoot(time.Now())
	if err != nil {
		return err
	}
	p.boot = journal.Boot(boot)
	if p.engine, err = engine.OpenBadger(p.dir.Store(), c.Logger); err != nil {
		return err
	}
	p.chores.Go(func() {
		if err := p.engine.AwaitFailure(p.stopping); err != nil {
			p.fail(err)
		}
	})
	p.env.Store, err = mvcc.OpenStore(p.meters.engine(p.engine))
	p.env.FlushTracker = mvcc.NewFlushTracker(p.env.Store, p.loop, p.fail)
	return err
}

// prepareDirectory tells the directory of the flags that concern it. It writes nothing.
func prepareDirectory(dir *datadir.Dir, c Config) error {
	dir.SetForced(c.ForceNewCluster)
	return dir.PlaceWAL(c.WALDir)
}

func (p *process) openHost(c Config) error {
	dir, err := c.openDir(p.dir.WAL())
	if err == nil {
		p.env.Host, err = host.Open(hostConfig(p.env, p.meters.wal(dir), c))
	}
	return err
}

func hostConfig(env multiregion.Env, walDir disk.Dir, c Config) host.Config {
	return host.Config{
		Self: env.Self, Loop: env.Loop, Network: env.Network, Rand: env.Rand, Logger: env.Logger, Trace: env.Trace, Fail: env.Fail,
		WAL: walDir, WALOptions: wal.Options{Logger: env.Logger},
		Heartbeat: c.Heartbeat, ElectionTimeout: c.ElectionTimeout, CatchUpEntries: c.CatchUpEntries,
	}
}

// meet is called on the loop, or before it runs.
func (p *process) meet(nodes []multiregion.Address) {
	urls := map[raftimpl.NodeID][]string{}
	p.known = p.known[:0]
	for _, n := range nodes {
		p.known = append(p.known, datadir.Peer{ID: n.ID, URLs: n.PeerURLs})
		if n.ID != p.identity.Node {
			urls[n.ID] = n.PeerURLs
		}
	}
	p.transport.SetPeers(urls)
	p.env.Host.SetNodes(slices.Sorted(maps.Keys(urls)))
}

// handOver repeats a step until that reports that the node leads nothing, for two election timeouts at most.
func (p *process) handOver(ctx context.Context, stillLeads func() bool) {
	ctx, cancel := context.WithTimeout(ctx, 2*p.env.ElectionTimeout)
	defer cancel()
	var step func()
	step = func() {
		if ctx.Err() == nil && stillLeads() {
			p.loop.After(retryPause, step)
		} else {
			cancel()
		}
	}
	p.loop.Post(step)
	<-ctx.Done()
}

func (p *process) run() {
	p.loop.Start()
	p.transport.Start()
}

func (p *process) fail(err error) {
	if p.cause.CompareAndSwap(nil, &err) {
		p.failed <- withDiskAdvice(err)
	}
	if !errors.Is(err, ErrReseed) {
		p.stop()
	}
}

// Failed yields the error after which the node cannot go on, and must be closed.
func (p *process) Failed() <-chan error { return p.failed }

// Close stops the node and releases its data directory.
func (p *process) Close() error { return p.close() }

func (p *process) release() (err error) {
	p.stop()
	p.loop.Stop()
	p.chores.Wait()
	if p.transport != nil {
		p.transport.Close()
	}
	if p.env.Host != nil {
		err = p.env.Host.Close()
	}
	if p.engine != nil {
		err = errors.Join(err, p.engine.Close())
	}
	if cause := p.cause.Load(); err == nil && cause != nil && errors.Is(*cause, ErrDamaged) {
		err = p.reseed(*cause)
	}
	return errors.Join(err, p.discardIfRefused(), p.dir.Close())
}

// abandon closes a node that could not start.
func (p *process) abandon(cause error) error {
	p.fail(cause)
	if err := p.Close(); errors.Is(cause, ErrDamaged) {
		return errors.Join(cause, err)
	}
	return cause
}

func (c Config) openDir(path string) (disk.Dir, error) {
	dir, err := disk.OpenDir(path)
	if err != nil || c.wrapDisk == nil {
		return dir, err
	}
	return c.wrapDisk(dir), nil
}
