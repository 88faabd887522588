package cluster

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/node"
	"github.com/hmetcd/hmetcd/internal/etcdserver/peers"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regionnode"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
	"github.com/hmetcd/hmetcd/internal/sim/simrot"
)

var errPowerCut = errors.New("the power failed during a flush")

var untimed = prometheus.ObserverFunc(func(float64) {})

// simNode is a member or a store through all its restarts.
type simNode struct {
	w       *world
	id      raftimpl.NodeID
	isStore bool
	removed bool
	// acknowledged says that another member has applied its removal.
	acknowledged bool
	// peers are the members that a joiner was told of. A founder has none.
	peers []multiregion.Address
	boot  journal.Boot
	// stateless are the regions whose replica had no state when it was last seen.
	stateless map[multiregion.RegionID]bool

	wal, checkpoints *simdisk.Dir
	engine           *simengine.Engine
	// rot is nil unless the engine is damaged.
	rot *rot
	// badValues are damaged one by one, and need no reseed.
	badValues *simrot.Values
	reseeded  bool
	disk      multiregion.Disk
	wasShort  bool

	*run // nil while the node is down
}

// run is what a power cut takes from a node.
type run struct {
	loop     *slowLoop
	platform *node.Platform
	regions  *regionnode.Node
	calls    *scheduler
	parts    *node.Member // nil on a store
	known    []raftimpl.NodeID
	serves   bool
	// flushFails and diskFails cut the power in the middle of a job, which crash alone cannot.
	flushFails, diskFails bool
	leaving               bool
}

func (w *world) addNode(id raftimpl.NodeID, isStore bool) *simNode {
	n := &simNode{
		w: w, id: id, isStore: isStore, stateless: map[multiregion.RegionID]bool{},
		wal: simdisk.New(), checkpoints: simdisk.New(), engine: simengine.New(w.flushBytes), badValues: &simrot.Values{},
	}
	w.nodes = append(w.nodes, n)
	return n
}

func (n *simNode) start() {
	if n.run != nil || n.removed {
		return
	}
	n.boot++
	r := &run{loop: &slowLoop{Loop: n.w.sim.NewLoop(), w: n.w}}
	r.calls = &scheduler{w: n.w, loop: r.loop}
	r.loop.afterStep = r.calls.wake
	if err := n.open(r); err != nil {
		n.w.fatalf("starting node %v: %v", n.id, err)
	}
	r.regions.ConvertFormat1(r.loop, func() bool { return true }, r.platform.Logger)
	n.run = r
	n.measure(n.disk)
	n.w.inspect(n)
	r.serves = n.peers == nil
	if !r.serves {
		r.parts.Join(&pb.Member{Name: n.id.String()}, func() { r.serves = true })
	}
}

func (n *simNode) open(r *run) (err error) {
	w := n.w
	r.platform = &node.Platform{
		Self: n.id, Loop: r.loop, Network: tappedNetwork{w.net.Join(n.id, r.loop), n, r},
		Rand:   rand.New(rand.NewPCG(w.rand.Uint64(), 0)),
		Logger: slog.New(logHandler{n}), Trace: n.trace, Fail: n.fail, Reseeded: n.reseeded,
		Raft: node.RaftConfig{Heartbeat: simHeartbeat, ElectionTimeout: simElection, CatchUpEntries: w.catchUpEntries},
	}
	config := r.platform.HostConfig(n.wal)
	config.WALOptions = wal.Options{SegmentBytes: 64 << 10}
	config.Drop = func(g raftimpl.GroupID, to raftimpl.NodeID) bool {
		return w.drop != nil && w.drop(multiregion.RegionID(g), n.id, to)
	}
	if r.platform.Host, err = host.Open(config); err != nil {
		return err
	}
	if err := r.platform.OpenMVCC(n.badValues.Over(rottingEngine{failingEngine{n.engine, r}, n})); err != nil {
		return err
	}
	r.platform.FlushTracker.QuietFlushTimeout = w.quietFlush
	meet := func(nodes []multiregion.Address) {
		r.known = nil
		for _, a := range nodes {
			r.known = append(r.known, a.ID)
		}
		r.platform.Host.SetNodes(r.known)
	}
	if n.isStore {
		r.regions, err = node.OpenStore(context.Background(), r.platform, simScrub, meet)
		return err
	}
	c := node.Config{
		Cluster: 1, Boot: n.boot, Journal: node.JournalConfig{Dir: n.checkpoints, CheckpointEntries: w.checkpointEntries},
		Peers: n.peers, NodesChanged: meet, Placement: w.placement, MaxLearners: simMaxLearners, ScrubInterval: simScrub,
		StrictReconfig: w.strictReconfig, Scheduler: r.calls, Reads: untimed, Writes: untimed,
		Taps: node.Taps{
			Observer: func(o journal.Observer) journal.Observer { return &journalTap{Observer: o, model: w.model, self: n.id} },
			Forwarder: func(f request.Forwarder) request.Forwarder {
				return &forwarderTap{Forwarder: f, node: n, client: journal.Sender{Member: n.id, Boot: n.boot}}
			},
		},
	}
	if n.peers == nil {
		c.Journal.Founders = w.founders()
	}
	if r.parts, err = node.OpenMember(context.Background(), r.platform, c); err != nil {
		return err
	}
	r.regions = r.parts.Regions
	return nil
}

func (n *simNode) fail(err error) {
	switch r := n.run; {
	case errors.Is(err, node.ErrStoreRemoved):
		if slices.ContainsFunc(n.w.listedNodes(), func(info multiregion.NodeInfo) bool { return info.ID == n.id && !info.Draining }) {
			n.w.fatalf("store %v stopped, though nobody removed it", n.id)
		}
		n.removed = true
		n.w.sim.After(0, n.crash)
	case errors.Is(err, peers.ErrRemoved):
		if n.w.model.member(n.id) >= 0 {
			n.w.fatalf("member %v stopped, though nobody removed it", n.id)
		}
		n.removed = true
		n.w.reached["removed member stopped"]++
		n.w.sim.After(0, n.crash)
	case errors.Is(err, multiregion.ErrReseed) && n.rot != nil:
		n.reseed()
	case r != nil && (r.diskFails || errors.Is(err, errPowerCut)):
		n.w.reached["power cut within a job"]++
		n.w.sim.After(0, func() {
			if n.run == r {
				n.crash()
				n.w.revive(n)
			}
		})
	default:
		n.w.fatalf("node %v failed: %v", n.id, err)
	}
}

// crash cuts the power. It must not be called within one of the node's steps.
func (n *simNode) crash() {
	if n.run == nil {
		return
	}
	n.loop.Stop()
	n.calls.stop()
	n.w.net.Leave(n.id)
	n.wal.Crash(n.w.rand)
	n.checkpoints.Crash(n.w.rand)
	n.engine.Crash(n.w.rand)
	n.run = nil
	n.w.note(n, "power cut")
}

func (n *simNode) restart() {
	n.crash()
	n.start()
}

// report returns the node's report on a region, with no serial if it has no replica.
func (n *simNode) report(id multiregion.RegionID) multiregion.Report {
	for _, rp := range n.regions.Replicas.Reports() {
		if rp.ID == id {
			return rp
		}
	}
	return multiregion.Report{}
}

// slowLoop adds a slow disk, and a process that stands still.
type slowLoop struct {
	*simloop.Loop
	w *world
	// jobDelay is added, at most, before each job and again before its step.
	jobDelay    time.Duration
	frozenUntil time.Time
	// stalls, if not nil, picks the jobs that take half an election timeout.
	stalls    func() bool
	afterStep func()
}

func (l *slowLoop) Post(step func()) { l.After(0, step) }

func (l *slowLoop) After(d time.Duration, step func()) {
	l.Loop.After(d, func() {
		if l.Now().Before(l.frozenUntil) {
			l.After(l.frozenUntil.Sub(l.Now()), step)
		} else {
			step()
			l.afterStep()
		}
	})
}

func (l *slowLoop) Go(job, done func()) {
	if l.stalls != nil && l.stalls() {
		l.After(simElection/2, func() { l.Loop.Go(job, func() { l.Post(done) }) })
		return
	}
	if l.jobDelay == 0 && !l.Now().Before(l.frozenUntil) {
		l.Loop.Go(job, func() { l.Post(done) })
		return
	}
	l.After(l.w.within(l.jobDelay+1), func() {
		l.Loop.Go(job, func() { l.After(l.w.within(l.jobDelay+1), done) })
	})
}

type tappedNetwork struct {
	peer.Network
	node *simNode
	run  *run
}

func (t tappedNetwork) Send(to raftimpl.NodeID, ch channel.ID, payload []byte) {
	if tap := t.node.w.tap; (tap == nil || !tap(message{t.node.id, to, ch, payload})) && t.knows(to) {
		t.Network.Send(to, ch, payload)
	}
}

type failingEngine struct {
	*simengine.Engine
	run *run
}

func (e failingEngine) Flush() error {
	if e.run.flushFails {
		return errPowerCut
	}
	return e.Engine.Flush()
}
