package etcdserver

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/space"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// startSpaceManager is called before the loop runs, and the space manager starts with that.
func (p *process) startSpaceManager(node space.Node) (*space.Manager, error) {
	manager, err := space.NewManager(node, p.env.Logger)
	if err != nil {
		return nil, err
	}
	// A node that waits still serves reads, and can tell the others.
	p.engine.WaitForRoom(p.stopping)
	p.loop.Post(func() { p.chores.Go(func() { manager.Run(p.stopping) }) })
	return manager, nil
}

// nodeDisk is the part of a space.Node that members and stores share.
type nodeDisk struct {
	process *process
	regions *multiregion.Node
}

func (d nodeDisk) MeasureUsage(thorough bool) (v space.DiskUsage, err error) {
	p := d.process
	v.Holdings = d.regions.Holdings()
	v.Discardable, v.Outlook = v.Compacted-1, d.regions.Shortage().Outlook()
	if v.Footprint, err = p.engine.Footprint(); err != nil {
		return v, err
	}
	if thorough {
		allocated, err := p.engine.Allocated()
		if err != nil {
			return v, err
		}
		v.Unfinished = max(allocated-v.Tables, 0)
	}
	if v.Room, err = engine.Room(p.dir.Store()); err == nil {
		v.LogRoom, err = engine.Room(p.dir.WAL())
	}
	return v, err
}

func (d nodeDisk) Report(verdict multiregion.Disk) {
	d.process.loop.Post(func() { d.regions.Shortage().Measured(verdict) })
}

func (d nodeDisk) Reclaim(ctx context.Context) error { return d.process.engine.Reclaim(ctx) }

func (d nodeDisk) ShrinkLog() {
	p := d.process
	measureRoom := func() int64 {
		room, _ := engine.Room(p.dir.WAL()) // a disk that cannot be measured has no room
		return room - engine.MinRoom
	}
	p.loop.Post(func() { p.env.Host.ShrinkLogs(measureRoom) })
}

// storeDisk is a store's space.Node. It asks a member for what needs the journal.
type storeDisk struct {
	nodeDisk
	nodes *atomic.Pointer[[]multiregion.Address]
}

func (d storeDisk) Hurry(ctx context.Context) error { return d.ask(ctx, false) }

func (d storeDisk) CheckpointJournal(saved func()) { saved() }

// ask tries each node, since a store does not know which are members.
func (d storeDisk) ask(ctx context.Context, alarm bool) error {
	env := d.process.env
	var request wire.Writer
	request.Uint(uint64(env.Self))
	request.Bool(alarm)
	err := errors.New("no member has been in touch yet")
	if nodes := d.nodes.Load(); nodes != nil {
		for _, node := range *nodes {
			brief, cancel := context.WithTimeout(ctx, requestTimeout(env))
			_, err = env.Network.Call(brief, node.ID, channel.Shortage, request)
			if cancel(); err == nil {
				break
			}
		}
	}
	return err
}
