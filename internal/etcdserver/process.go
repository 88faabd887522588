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

	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/meter"
	"github.com/hmetcd/hmetcd/internal/etcdserver/node"
	"github.com/hmetcd/hmetcd/internal/etcdserver/nodedisk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/peers"
	"github.com/hmetcd/hmetcd/internal/etcdserver/recovery"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/space"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regionnode"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// process is what a member and a store have in common: the real loop, disks and
// network beneath a node, and the order in which they are opened and closed.
type process struct {
	config    Config
	dir       *datadir.Dir
	identity  datadir.Identity
	boot      journal.Boot
	loop      *loop.Real
	transport *peer.Transport
	engine    *engine.Badger
	meters    *meter.Meters
	network   *meter.Network // the transport, with its traffic counted
	platform  *node.Platform
	// known are the cluster's nodes. They belong to the loop.
	known []datadir.Peer

	// stopping ends when the node fails or is closed, and the goroutines in background end with it.
	stopping   context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
	// cause is the first failure, which failed yields once.
	cause  atomic.Pointer[error]
	failed chan error
	close  func() error
}

// conversionHeadroom is room for a few regions a second time, so that converting them from format 1 makes no node short.
const conversionHeadroom = 512 << 20

type greeter = func(ctx context.Context, request []byte) ([]byte, error)

func openProcess(c Config, identify func(*datadir.Dir) (datadir.Identity, error), greet greeter) (*process, error) {
	dir, err := datadir.Open(c.DataDir)
	if err != nil {
		return nil, err
	}
	p := &process{config: c, dir: dir, loop: loop.NewReal(), meters: meter.New(), platform: new(node.Platform), failed: make(chan error, 1)}
	p.stopping, p.stop = context.WithCancel(context.Background())
	p.close = sync.OnceValue(p.release)
	dir.SetForced(c.ForceNewCluster)
	if err = dir.PlaceWAL(c.WALDir); err == nil {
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
	p.network = meter.NewNetwork(p.transport)
	*p.platform = node.Platform{
		Self:     p.identity.Node,
		Loop:     p.loop,
		Network:  p.network,
		Rand:     rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
		Logger:   c.Logger,
		Fail:     p.fail,
		Raft:     c.raft(),
		Reseeded: p.identity.Reseeded,
	}
	walDir, err := c.openDir(p.dir.WAL())
	if err != nil {
		return err
	}
	if p.platform.Host, err = host.Open(p.platform.HostConfig(p.meters.WAL(walDir))); err != nil {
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
	p.background.Go(func() {
		if err := p.engine.AwaitFailure(p.stopping); err != nil {
			p.fail(err)
		}
	})
	p.background.Go(func() {
		p.engine.Patrol(p.stopping, func(err error) { c.Logger.Warn("could not check one of the store's files", "cause", err) })
	})
	return p.platform.OpenMVCC(p.meters.Engine(p.engine))
}

func (p *process) disk(regions *regionnode.Node) nodedisk.Disk {
	return nodedisk.Disk{Dir: p.dir, Engine: p.engine, Loop: p.loop, Host: p.platform.Host, Regions: regions, Flushes: p.platform.FlushTracker}
}

// startSpaceManager is called before the loop runs, and the manager starts when that does.
func (p *process) startSpaceManager(disk space.Node, regions *regionnode.Node) (*space.Manager, error) {
	manager, err := space.NewManager(disk, p.config.Logger)
	if err != nil {
		return nil, err
	}
	// From now on the engine waits for room rather than fail. A node that waits still serves reads, and can tell the others.
	p.engine.WaitForRoom(p.stopping)
	p.loop.Post(func() { p.background.Go(func() { manager.Run(p.stopping) }) })
	regions.ConvertFormat1(p.loop, func() bool { return manager.Headroom() >= conversionHeadroom }, p.config.Logger)
	return manager, nil
}

func (p *process) urlCheck() peers.URLCheck {
	return peers.URLCheck{Self: p.identity.Node, IsReachableAt: p.transport.IsReachableAt, ElectionTimeout: p.config.ElectionTimeout, Logger: p.config.Logger}
}

// setNodes tells the transport and the Raft host of the cluster's nodes. It is called on the loop, or before that runs.
func (p *process) setNodes(nodes []multiregion.Address) {
	urls := map[raftimpl.NodeID][]string{}
	p.known = p.known[:0]
	for _, n := range nodes {
		p.known = append(p.known, datadir.Peer{ID: n.ID, URLs: n.PeerURLs})
		if n.ID != p.identity.Node {
			urls[n.ID] = n.PeerURLs
		}
	}
	p.transport.SetPeers(urls)
	p.platform.Host.SetNodes(slices.Sorted(maps.Keys(urls)))
}

// handOver repeats a step until that reports that the node leads nothing, for two election timeouts at most.
func (p *process) handOver(ctx context.Context, stillLeads func() bool) {
	ctx, cancel := context.WithTimeout(ctx, 2*p.config.ElectionTimeout)
	defer cancel()
	var step func()
	step = func() {
		if ctx.Err() == nil && stillLeads() {
			p.loop.After(request.RetryPause, step)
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
	// An order to reseed leaves the node running, so that it can hand over before it is closed.
	if !errors.Is(err, multiregion.ErrReseed) {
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
	p.background.Wait()
	if p.transport != nil {
		p.transport.Close()
	}
	if p.platform.Host != nil {
		err = p.platform.Host.Close()
	}
	if p.engine != nil {
		err = errors.Join(err, p.engine.Close())
	}
	if cause := p.cause.Load(); err == nil && cause != nil && errors.Is(*cause, mvcc.ErrDamaged) {
		err = p.reseed(*cause)
	}
	return errors.Join(err, p.discardIfRefused(), p.dir.Close())
}

func (p *process) reseed(cause error) error {
	damaged := recovery.Damaged{
		Dir: p.dir, Identity: p.identity, Peers: slices.Concat(p.config.InitialCluster, p.known), Dial: p.config.PeerDial, Logger: p.config.Logger,
	}
	return damaged.Reseed(cause, errors.Is(cause, multiregion.ErrReseed))
}

// discardIfRefused empties the directory of a founder whose peers all belong to another
// cluster, so that corrected flags count at the next start. The transport must be closed.
// If it has never met a peer, nobody can have counted a vote of this member.
func (p *process) discardIfRefused() error {
	cause := p.cause.Load()
	if cause == nil || !errors.Is(*cause, bootstrap.ErrOtherCluster) || p.transport == nil || p.transport.HasMetAPeer() {
		return nil
	}
	return p.dir.Discard()
}

// abandon closes a node that could not start.
func (p *process) abandon(cause error) error {
	p.fail(cause)
	if err := p.Close(); errors.Is(cause, mvcc.ErrDamaged) {
		return errors.Join(cause, err)
	}
	return cause
}
