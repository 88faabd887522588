// Package replica runs one node's replicas of regions. It proposes commands on
// those that lead, applies the regions' logs to the node's store, and sends and
// receives snapshots. It decides nothing about placement, and knows nothing of
// the journal.
package replica

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/trace"
)

// Config is what a node's replicas use.
type Config struct {
	Self    raftimpl.NodeID
	Loop    loop.Loop
	Network peer.Network
	Host    *host.Host
	// Data is where the replicas keep their keys, and show them to readers.
	Data         *local.Data
	FlushTracker *mvcc.FlushTracker
	Logger       *slog.Logger
	Trace        trace.Tracer
	// Fail stops the node, which cannot go on safely.
	Fail            func(error)
	ElectionTimeout time.Duration

	// Founders are the members that the cluster started with. A node among them starts out with the first region.
	Founders []raftimpl.NodeID
	// Reseeded says that the store was once emptied, and the WAL kept.
	Reseeded bool
	// CheckRoomForSnapshot returns an error if the node must refuse a snapshot of
	// which so many bytes are still to come. Jobs call it too.
	CheckRoomForSnapshot func(bytes int64) error
	// DamageAssessed reports whether the store is damaged and every replica has been checked since.
	DamageAssessed func() bool
}

// Set is the replicas of one node, as the rest of the node sees them. It lives on the loop.
type Set struct {
	config   *Config
	registry *registry
}

// Open starts the replicas that the store and the WAL hold. It is called before the loop runs.
func Open(config Config) (*Set, error) {
	store := config.Data.Store()
	states, tombstones, err := recoverStates(store, config.Host)
	if err != nil {
		return nil, err
	}
	s := &Set{config: &config, registry: newRegistry(&config, tombstones)}
	config.Data.OnCorrupt(func(span mvcc.Span, cause error) {
		config.Loop.Post(func() { s.reportCorruption(span, cause) })
	})
	if len(states) == 0 && tombstones[multiregion.FirstRegion] == 0 && slices.Contains(config.Founders, config.Self) {
		// This state needs no record, because a restart would come to it again.
		first := &local.Subrange{StoredSpan: mvcc.StoredSpan{Generation: mvcc.FirstGeneration}, Watermark: multiregion.FirstWatermark}
		states = append(states, initialState(multiregion.FirstDescriptor(config.Founders), first))
	}
	for _, st := range states {
		st.subranges.ResetCaches(store)
		r := s.registry.start(st.ID, st.serial, st)
		r.durable = st.applied.Index
	}
	// A log with no state gets a replica too. Otherwise the driver would never hear of it, and never have it removed.
	for _, log := range config.Host.Logs() {
		s.registry.startUnknown(log.Group, log.Serial)
	}
	// A reseeded node has lost its tombstones, so it cannot recognize a stale
	// message. Only the driver starts replicas there.
	if !config.Reseeded {
		config.Host.OnUnknown(s.registry.startUnknown)
	}
	config.Network.Handle(channel.RegionCommand, s.handleProposal)
	return s, nil
}

func (s *Set) handleProposal(from raftimpl.NodeID, payload []byte) {
	p, err := multiregion.DecodeProposal(payload)
	if err != nil {
		s.config.Logger.Warn("dropped a malformed region command", "from", from)
		return
	}
	who := caller{from, p.Attempt}
	if r := s.registry.replicas[p.Region]; r != nil && r.leads() {
		r.proposer.propose(who, p.Command)
		return
	}
	who.answer(s.config.Network, multiregion.Result{Code: multiregion.ResultNotLeader, Leader: s.Leader(p.Region)})
}

func (s *Set) reportCorruption(span mvcc.Span, cause error) {
	for _, r := range s.registry.owners.Within(span) {
		if r != nil {
			s.registry.noteChange(r.id)
			s.config.Logger.Error("a replica is damaged", "region", r.id, "cause", cause)
			s.config.Trace.Emit(trace.Event{Kind: trace.ReplicaDamaged, Region: uint64(r.id)})
		}
	}
}

// Obey carries out an order of the placement driver. It ignores one for a replica that this node does not run.
func (s *Set) Obey(o multiregion.Order) {
	if o.Kind == multiregion.OrderStartReplica {
		s.registry.startUnknown(raftimpl.GroupID(o.Region), o.Serial)
		return
	}
	r := s.registry.replicas[o.Region]
	if r == nil || r.serial != o.Serial || r.stopped {
		return
	}
	switch o.Kind {
	case multiregion.OrderProveCommit:
		r.group.ProveCommit(o.Proof)
	case multiregion.OrderTransferLeader:
		r.group.TransferLeadership(o.To)
	case multiregion.OrderDestroyRemoved:
		s.registry.destroy(r, r.serial+1, func() {})
	case multiregion.OrderMarkMerged:
		r.mergedAway = true
	case multiregion.OrderDestroyMerged:
		s.registry.destroy(r, mergedTombstone, func() {})
	}
}

// ProveCommit tells the local replica of a region that an entry of its log is
// committed. It can then apply that far even if its region has no quorum.
func (s *Set) ProveCommit(id multiregion.RegionID, entry raftimpl.Position) {
	if r := s.registry.replicas[id]; r != nil && r.state != nil && r.state.applied.Index < entry.Index {
		r.group.ProveCommit(entry)
	}
}

// HandOver starts to give away the regions that this node leads, and reports
// whether it still leads any that another voter could take.
func (s *Set) HandOver() (leading bool) {
	for _, id := range slices.Sorted(maps.Keys(s.registry.replicas)) {
		r := s.registry.replicas[id]
		if r.leads() && len(r.state.Members.Voters) > 1 {
			leading = true
			if !r.group.Status().Transferring {
				r.group.TransferLeadership(0)
			}
		}
	}
	return leading
}

// EraseOrphans frees the data that a crash has left in the store and that no
// replica uses. It spares the generation keep. It is called once, before the loop runs.
func (s *Set) EraseOrphans(keep mvcc.Generation) error {
	return eraseOrphans(s.config.Data, s.config.FlushTracker, keep)
}

// Reports describes all the replicas, in the order of their regions' IDs.
func (s *Set) Reports() []multiregion.Report {
	return s.reports(slices.Sorted(maps.Keys(s.registry.replicas)))
}

// TakeReports describes the replicas that have changed or gone since its last
// call. If all is set, it describes all the present replicas instead.
func (s *Set) TakeReports(all bool) []multiregion.Report {
	changed := s.registry.takeChanges()
	if all {
		return s.Reports()
	}
	return s.reports(changed)
}

func (s *Set) reports(ids []multiregion.RegionID) []multiregion.Report {
	reports := make([]multiregion.Report, len(ids))
	for i, id := range ids {
		if r := s.registry.replicas[id]; r != nil {
			reports[i] = r.report()
		} else {
			reports[i] = multiregion.Report{ID: id}
		}
	}
	return reports
}

// Leader returns the leader of a region as its local replica knows it, or zero.
func (s *Set) Leader(id multiregion.RegionID) raftimpl.NodeID {
	if r := s.registry.replicas[id]; r != nil {
		return r.group.Status().Leader
	}
	return 0
}

// RegionAt returns the region of the local replica that holds a key, or nil.
func (s *Set) RegionAt(key []byte) *multiregion.Descriptor {
	if _, r := s.registry.owners.At(key); r != nil && r.state != nil {
		return r.state.Descriptor
	}
	return nil
}

// NextRegion finds the first keys from a key on that a local replica holds. It
// returns their span, and the replica's region and size. The region is nil if there are none.
func (s *Set) NextRegion(from []byte) (mvcc.Span, *multiregion.Descriptor, int64) {
	for span, r := range s.registry.owners.Within(mvcc.Span{Start: from}) {
		if r != nil && r.state != nil {
			return span, r.state.Descriptor, r.state.subranges.Usage().Bytes
		}
	}
	return mvcc.Span{}, nil, 0
}

// Reached returns the revision through which the local data in span holds every
// change, and at most limit. Keys that this node does not hold do not count.
func (s *Set) Reached(span mvcc.Span, limit mvcc.Revision) mvcc.Revision {
	for _, subrange := range s.config.Data.Published().Within(span) {
		if subrange != nil {
			limit = min(limit, subrange.Through)
		}
	}
	return limit
}

// Progress returns the sum of the replicas' applied indexes, and whether a job is at work on any that still runs.
func (s *Set) Progress() (applied raftimpl.Index, busy bool) {
	for _, r := range s.registry.replicas {
		busy = busy || (r.busy && !r.stopped)
		if r.state != nil {
			applied += r.state.applied.Index
		}
	}
	return applied, busy
}

// Totals counts the running replicas that have a state. It leaves Operations zero.
func (s *Set) Totals() (t multiregion.Totals) {
	for _, r := range s.registry.replicas {
		if r.state == nil || r.stopped {
			continue
		}
		t.Replicas++
		t.Bytes += r.state.subranges.Usage().Bytes
		if r.leads() {
			t.Leaders++
		}
	}
	return t
}
