// Package nodedisk connects a running member or store to its space manager. It
// measures the node's disk for the manager, and carries out what the manager asks
// for. The manager, in package space, makes the decisions.
package nodedisk

import (
	"context"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/space"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regionnode"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
)

// Disk is the part of a space.Node that members and stores share.
type Disk struct {
	Dir     *datadir.Dir
	Engine  *engine.Badger
	Loop    loop.Loop
	Host    *host.Host
	Regions *regionnode.Node
	Flushes *mvcc.FlushTracker
}

// MeasureUsage implements space.Node.
func (d Disk) MeasureUsage(thorough bool) (v space.DiskUsage, err error) {
	v.Holdings = d.Regions.Data.Holdings()
	v.Discardable = v.Compacted - 1
	v.Outlook = d.Regions.Pause.Outlook()
	if v.Footprint, err = d.Engine.Footprint(); err != nil {
		return v, err
	}
	if thorough {
		allocated, err := d.Engine.Allocated()
		if err != nil {
			return v, err
		}
		v.Unfinished = max(allocated-v.Tables, 0)
	}
	if v.Room, err = engine.Room(d.Dir.Store()); err == nil {
		v.LogRoom, err = engine.Room(d.Dir.WAL())
	}
	return v, err
}

// Report implements space.Node.
func (d Disk) Report(verdict multiregion.Disk) {
	d.Loop.Post(func() { d.Regions.Pause.Measured(verdict) })
}

// Collect implements space.Node. Where records may be hidden by damage, nothing shows which values are still needed.
func (d Disk) Collect(ctx context.Context, thorough bool) (neededTables int64, err error) {
	if damage := d.Regions.Data.Store().Damage(); damage != nil {
		return 0, fmt.Errorf("values are not collected in a damaged store: %w", damage)
	}
	return d.Engine.Collect(ctx, thorough)
}

// Reclaim implements space.Node.
func (d Disk) Reclaim(ctx context.Context) error { return d.Engine.Reclaim(ctx) }

// ShrinkLog implements space.Node.
func (d Disk) ShrinkLog() {
	measureRoom := func() int64 {
		room, _ := engine.Room(d.Dir.WAL()) // A disk that cannot be measured has no room.
		return room - engine.MinRoom
	}
	d.Loop.Post(func() {
		d.Flushes.FlushSoon()
		d.Host.ShrinkLogs(measureRoom)
	})
}
