package replica

import (
	"maps"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// abandonedAfter is how long a replica with no state runs without hearing from a leader.
const abandonedAfter = time.Minute

// registry starts and removes a node's replicas, and knows which of them holds
// each key. A replica goes through it to reach its neighbours, for a split, a
// merge or a snapshot.
type registry struct {
	config *Config
	// replicas has at most one replica of each region.
	replicas   map[multiregion.RegionID]*replica
	tombstones tombstones
	// owners maps each key to the replica that holds it or is installing a snapshot of it, or to nil.
	owners mvcc.SpanMap[*replica]
	// changed has the regions whose report may differ from the last one that the driver was sent.
	changed map[multiregion.RegionID]bool
}

func newRegistry(config *Config, t tombstones) *registry {
	return &registry{
		config:     config,
		replicas:   map[multiregion.RegionID]*replica{},
		tombstones: t,
		owners:     mvcc.NewSpanMap[*replica](nil),
		changed:    map[multiregion.RegionID]bool{},
	}
}

func (g *registry) noteChange(id multiregion.RegionID) { g.changed[id] = true }

// takeChanges returns the changed regions in order, and forgets them.
func (g *registry) takeChanges() []multiregion.RegionID {
	if len(g.changed) == 0 {
		return nil
	}
	ids := slices.Sorted(maps.Keys(g.changed))
	g.changed = map[multiregion.RegionID]bool{}
	return ids
}

// start runs a replica. If s is nil, the replica has no state.
func (g *registry) start(id multiregion.RegionID, serial raftimpl.Serial, s *state) *replica {
	r := newReplica(g, id, serial)
	g.replicas[id] = r
	options := host.Options{ID: raftimpl.GroupID(id), Serial: serial, Machine: r, MaySleep: true}
	if s != nil {
		options.From = s.progress()
		r.releaseSafePoint = g.config.FlushTracker.Hold(s.subranges.SafePoint())
		g.publish(r, s)
	} else {
		g.noteChange(id)
		g.stopIfAbandoned(r)
	}
	r.group = g.config.Host.Start(options)
	return r
}

// startUnknown is told of a replica that this node should have and does not run,
// usually by a Raft message for it. The replica may have just been added, or be
// the child of a split that has not been applied here. It starts with no state,
// because its region may need its vote before anyone can give it one.
func (g *registry) startUnknown(group raftimpl.GroupID, serial raftimpl.Serial) {
	id := multiregion.RegionID(group)
	switch old := g.replicas[id]; {
	case id == 0 || serial == 0 || serial < g.tombstones[id]:
	case old == nil:
		g.start(id, serial, nil)
	case old.serial < serial:
		// The region has removed this node and added it again. A later message starts the new replica.
		g.destroy(old, serial, func() {})
	}
}

// stopIfAbandoned stops a replica that gets no state and hears from no leader,
// as happens when a stale message started it. Its log stays, in case the message was not stale.
func (g *registry) stopIfAbandoned(r *replica) {
	g.config.Loop.After(abandonedAfter, func() {
		switch {
		case r.state != nil || r.stopped:
		case r.busy || g.config.Loop.Now().Sub(r.group.Contact()) < abandonedAfter:
			g.stopIfAbandoned(r)
		default:
			r.stop()
			delete(g.replicas, r.id)
		}
	})
}

// publish makes next the replica's state. Readers go from the old subranges to the new ones at once.
func (g *registry) publish(r *replica, next *state) {
	subranges := g.disown(r)
	for _, s := range next.subranges {
		subranges.Set(s.Span, s)
	}
	g.config.Data.Publish(subranges)
	g.owners.Set(next.Span, r)
	r.state = next
	g.noteChange(r.id)
}

// disown frees the keys that are still the replica's. It returns a copy of the published subranges without those keys.
func (g *registry) disown(r *replica) mvcc.SpanMap[*local.Subrange] {
	subranges := g.config.Data.Published().Clone()
	if r.state != nil {
		for span, owner := range g.owners.Within(r.state.Span) {
			if owner == r {
				g.owners.Set(span, nil)
				subranges.Set(span, nil)
			}
		}
	}
	return subranges
}

// destroy removes a replica and its data, leaves a tombstone, and calls then. If
// the replica is busy it does nothing, and relies on being asked again.
func (g *registry) destroy(r *replica, tombstone raftimpl.Serial, then func()) {
	if r.busy {
		return
	}
	r.stop()
	var ticket engine.Ticket
	g.config.FlushTracker.Run("removing a replica", func() (err error) {
		ticket, err = g.config.Data.Store().SetRecords(removalRecords(r.id, tombstone)...)
		return err
	}, func() {
		g.remove(r, tombstone)
		g.config.Logger.Debug("removed a replica", "region", r.id, "serial", r.serial)
		g.config.Trace.Emit(trace.Event{Kind: trace.ReplicaRemoved, Region: uint64(r.id)})
		g.config.FlushTracker.AfterFlush(ticket, func() {
			g.release(r, tombstone)
			g.erase(r.state)
		})
		then()
	})
}

// remove hides a stopped replica's data from readers, and forgets the replica. Its removal records must be written.
func (g *registry) remove(r *replica, tombstone raftimpl.Serial) {
	g.config.Data.Publish(g.disown(r))
	g.forget(r, tombstone)
}

// forget is like remove, but leaves the replica's data published.
func (g *registry) forget(r *replica, tombstone raftimpl.Serial) {
	delete(g.replicas, r.id)
	g.tombstones[r.id] = tombstone
	g.noteChange(r.id)
}

// release frees the safe point that a removed replica held, and its log unless
// the tombstone lets it come back. The removal records must be flushed: until
// then a restart would bring the replica back, and need both.
func (g *registry) release(r *replica, tombstone raftimpl.Serial) {
	r.releaseSafePoint()
	if r.serial < tombstone {
		g.config.Host.DropLog(wal.LogID{Group: raftimpl.GroupID(r.id), Serial: r.serial})
	}
}

// erase frees the data of a state, which may be nil. No flushed record may refer to that data any more.
func (g *registry) erase(s *state) {
	if s != nil {
		for _, subrange := range s.subranges {
			g.config.FlushTracker.Erase(subrange.StoredSpan, false)
		}
	}
}
