package host

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
)

var errTooLarge = errors.New("the proposal is larger than a peer message can be")

// Options describes a replica to start.
type Options struct {
	ID      raftimpl.GroupID
	Serial  raftimpl.Serial
	Machine Machine
	// From is the machine's durable state. A new group starts from position
	// {1, 1}. Zero makes an uninitialised replica, which votes but neither
	// campaigns nor applies until a snapshot or Initialize gives it a state.
	From Progress
	// MaySleep lets the group stop its ticks and heartbeats while it is idle.
	MaySleep bool
}

// Group is this node's replica of one Raft group. It joins a raftimpl.Replica to its Machine, to the
// host's WAL and network, and to the snapshots that it is sending or receiving.
type Group struct {
	host     *Host
	id       wal.LogID
	replica  *raftimpl.Replica
	machine  Machine
	maySleep bool
	stopped  bool
	queues   queueFlags

	// progress is how far the machine has applied.
	progress Progress
	// applying is the last position of the batch that the machine is applying, or zero.
	applying raftimpl.Position
	// durable is how far the machine's state would survive a power cut.
	durable raftimpl.Index
	// reported is the last Status that the machine was told.
	reported Status
	reads    []waitingRead

	// contact is the result of Contact.
	contact time.Time
	// heard holds when a leader or candidate last heard from each other voter, most recent first.
	heard []voterContact

	// senders has one element for each follower that needs a snapshot, or is catching up after one.
	senders []*sender
	// receiver is the snapshot that is coming in, or nil.
	receiver *receiver
}

type waitingRead struct {
	id   raftimpl.ReadID
	done func(raftimpl.Index)
}

type voterContact struct {
	from raftimpl.ReplicaID
	at   time.Time
}

// Start runs a replica, with the log that the WAL holds for it, if any. No other replica of the
// group may be running on this node.
func (h *Host) Start(o Options) *Group {
	if h.groups[o.ID] != nil {
		panic(fmt.Sprintf("raft: group %d is already running", o.ID))
	}
	g := &Group{
		host:     h,
		id:       wal.LogID{Group: o.ID, Serial: o.Serial},
		machine:  o.Machine,
		maySleep: o.MaySleep,
		progress: o.From,
		durable:  o.From.Index,
	}
	stored := h.storage.takeDormant(g.id)
	if o.From.Index != 0 && o.From.Index < stored.Cut.Index {
		h.config.Logger.Error("the state is older than the start of its Raft log; waiting for a snapshot",
			"group", o.ID, "state", o.From.Index, "log", stored.Cut.Index)
	}
	g.replica = raftimpl.NewReplica(&h.core, raftimpl.StartState{
		ID:       g.self(),
		Stored:   stored.Stored,
		Synced:   stored.synced,
		Applied:  o.From.Position,
		Members:  o.From.Members,
		MaySleep: o.MaySleep,
	})
	h.groups[o.ID] = g
	g.markChanged()
	return g
}

// Stop ends the replica's messages, snapshot transfers and calls to its machine,
// and forgets its waiting reads. Its sources and sinks are still closed, in later
// steps, and a sink whose Commit has begun is still installed. The log stays
// until DropLog.
func (g *Group) Stop() {
	if g.stopped {
		return
	}
	h := g.host
	g.stopped = true
	g.reads = nil
	delete(h.groups, g.id.Group)
	h.storage.release(g)
	for _, s := range slices.Clone(g.senders) {
		s.end()
	}
	if g.receiver != nil {
		g.receiver.abort()
	}
}

func (g *Group) self() raftimpl.ReplicaID {
	return raftimpl.ReplicaID{Node: g.host.config.Self, Serial: g.id.Serial}
}

func (g *Group) leads() bool { return !g.stopped && g.replica.Leader() == g.self() }

// markChanged has the host collect the replica's work in a later step. Every call that may change
// the replica needs it.
func (g *Group) markChanged() {
	g.host.toServe.add(g)
	g.host.serveSoon()
}

// Propose appends data to the log, and returns the position at which Apply will get it if it
// commits. The caller must not change data afterwards, and must itself bound how much it has
// uncommitted.
func (g *Group) Propose(data []byte) (raftimpl.Position, error) {
	return g.propose(g.replica.Propose, data)
}

// ProposeMembership is Propose for an entry that may add, remove, promote or
// demote one replica. The machine reports the outcome in Applied.
func (g *Group) ProposeMembership(data []byte) (raftimpl.Position, error) {
	return g.propose(g.replica.ProposeMembership, data)
}

func (g *Group) propose(as func([]byte) (raftimpl.Position, error), data []byte) (raftimpl.Position, error) {
	switch {
	case g.stopped:
		return raftimpl.Position{}, raftimpl.ErrNotLeader
	case len(data) > peer.MaxPayload:
		return raftimpl.Position{}, errTooLarge
	}
	g.markChanged()
	return as(data)
}

// Status returns the present status, which StatusChanged may not have reported yet.
func (g *Group) Status() Status {
	r := g.replica
	return Status{Term: r.Term(), Leader: r.Leader().Node, Transferring: r.Transferring()}
}

// LastIndex is the index of the local log's last entry, which may not be on disk yet.
func (g *Group) LastIndex() raftimpl.Index { return g.replica.LastIndex() }

// CommitIndex is the last entry that this replica knows to be committed.
func (g *Group) CommitIndex() raftimpl.Index { return g.replica.CommitIndex() }

// Match is how much of the log a member has on disk. Only the leader knows;
// elsewhere it is zero.
func (g *Group) Match(id raftimpl.ReplicaID) raftimpl.Index { return g.replica.Match(id) }

// TakesEntries reports whether a member gets new entries as they are proposed: it is alive, needs no
// snapshot, and is not passed over for a pause. Only the leader knows; elsewhere it is false.
func (g *Group) TakesEntries(id raftimpl.ReplicaID) bool { return g.replica.TakesEntries(id) }

// ReadIndex calls done, in a later step, with an index that covers every entry
// committed before this call. It retries through loss and elections for as long
// as the group runs, so the caller bounds how many it has waiting.
func (g *Group) ReadIndex(done func(raftimpl.Index)) {
	if !g.stopped {
		g.reads = append(g.reads, waitingRead{g.replica.Read(), done})
		g.markChanged()
	}
}

// TransferLeadership starts a transfer to the voter on a node or, if that is zero, to the best live
// voter. It does nothing if there is no such voter or this replica does not lead, and gives up after
// an election timeout.
func (g *Group) TransferLeadership(to raftimpl.NodeID) {
	g.replica.TransferLeadership(to)
	g.markChanged()
}

// Campaign starts a pre-vote now.
func (g *Group) Campaign() {
	g.replica.Campaign()
	g.markChanged()
}

// ProveCommit commits the log through p, on the caller's evidence that p is committed, so that it is
// applied even with no leader. If the log lacks p, the highest such position is remembered.
func (g *Group) ProveCommit(p raftimpl.Position) {
	g.replica.ProveCommit(p)
	g.markChanged()
}

// Wake makes a sleeping group check that it still has a leader and a quorum.
func (g *Group) Wake() {
	g.replica.Wake()
	g.markChanged()
}

// Contact is when the replica last heard from its leader, or as leader from a
// quorum. It is zero if that never happened, and stands still during sleep.
func (g *Group) Contact() time.Time {
	g.refreshSoleVoterContact()
	return g.contact
}

// refreshSoleVoterContact sets the contact of a sole voter to the present, since it is its own quorum.
func (g *Group) refreshSoleVoterContact() {
	if g.leads() && len(g.progress.Members.Voters) == 1 {
		g.contact = g.host.config.Loop.Now()
	}
}

// step gives the replica a message, and updates the time of its last contact.
func (g *Group) step(m raftimpl.Message, now time.Time) {
	g.markChanged()
	if !g.replica.Step(m) {
		return
	}
	if g.replica.Leader() == m.From {
		g.contact = now
		g.heard = nil
		return
	}
	// A leader's contact is the latest time since which enough other voters for a quorum have been heard.
	voters := g.progress.Members.Voters
	g.heard = slices.DeleteFunc(g.heard, func(h voterContact) bool { return h.from == m.From })
	g.heard = slices.Insert(g.heard, 0, voterContact{m.From, now})
	g.heard = slices.DeleteFunc(g.heard, func(h voterContact) bool { return !slices.Contains(voters, h.from) })
	if others := len(voters) / 2; g.leads() && others > 0 && others <= len(g.heard) {
		if at := g.heard[others-1].at; at.After(g.contact) {
			g.contact = at
		}
	}
}
