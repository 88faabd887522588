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

// Group is this node's replica of one Raft group.
type Group struct {
	host     *Host
	id       wal.LogID
	replica  *raftimpl.Replica
	machine  Machine
	maySleep bool
	stopped  bool
	queues   queueFlags

	progress Progress
	applying raftimpl.Position // the end of the outstanding batch, or zero
	durable  raftimpl.Index
	reported Status
	reads    []waitingRead

	contact time.Time
	heard   []hearing // from followers, while it leads or campaigns

	senders  []*sender
	receiver *receiver
}

type waitingRead struct {
	id   raftimpl.ReadID
	done func(raftimpl.Index)
}

type hearing struct {
	from raftimpl.ReplicaID
	at   time.Time
}

// Start runs a replica, on its log if the WAL has one. No other replica of the
// group may be running here.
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
	stored := h.storage.claim(g.id)
	if o.From.Index != 0 && o.From.Index < stored.Cut.Index {
		h.config.Logger.Error("the state is older than the start of its Raft log; waiting for a snapshot",
			"group", o.ID, "state", o.From.Index, "log", stored.Cut.Index)
	}
	g.replica = raftimpl.NewReplica(&h.core, raftimpl.Origin{
		ID:       g.self(),
		Stored:   stored.Stored,
		Synced:   stored.synced,
		Applied:  o.From.Position,
		Members:  o.From.Members,
		MaySleep: o.MaySleep,
	})
	h.groups[o.ID] = g
	g.touch()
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
	g.stopped, g.reads = true, nil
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

// touch follows every call that may have changed the replica.
func (g *Group) touch() {
	g.host.toServe.add(g)
	g.host.serveSoon()
}

// Propose appends data to the log, and returns the position at which Apply will
// get it if it commits. Data must not change afterwards. The caller bounds how
// much it has uncommitted.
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
	g.touch()
	return as(data)
}

// Status is the present one, which StatusChanged may not have reported yet.
func (g *Group) Status() Status {
	r := g.replica
	return Status{Term: r.Term(), Leader: r.Leader().Node, Transferring: r.Transferring()}
}

// LastIndex is where the local log ends, on disk or not.
func (g *Group) LastIndex() raftimpl.Index { return g.replica.LastIndex() }

// CommitIndex is the last entry that this replica knows to be committed.
func (g *Group) CommitIndex() raftimpl.Index { return g.replica.CommitIndex() }

// Match is how much of the log a member has on disk. Only the leader knows;
// elsewhere it is zero.
func (g *Group) Match(id raftimpl.ReplicaID) raftimpl.Index { return g.replica.Match(id) }

// TakesEntries reports whether a member is alive, needs no snapshot and is not paused. Only the leader knows.
func (g *Group) TakesEntries(id raftimpl.ReplicaID) bool { return g.replica.TakesEntries(id) }

// ReadIndex calls done, in a later step, with an index that covers every entry
// committed before this call. It retries through loss and elections for as long
// as the group runs, so the caller bounds how many it has waiting.
func (g *Group) ReadIndex(done func(raftimpl.Index)) {
	if !g.stopped {
		g.reads = append(g.reads, waitingRead{g.replica.Read(), done})
		g.touch()
	}
}

// TransferLeadership hands over to the voter on a node, or with zero to the best
// live voter. It does nothing if there is no such voter or this replica does not
// lead, and gives up after an election timeout.
func (g *Group) TransferLeadership(to raftimpl.NodeID) {
	g.replica.TransferLeadership(to)
	g.touch()
}

// Campaign starts a pre-vote now.
func (g *Group) Campaign() {
	g.replica.Campaign()
	g.touch()
}

// ProveCommit gives outside proof that an entry committed, so that it is applied
// even with no leader. If the log lacks it, the highest proof is remembered.
func (g *Group) ProveCommit(p raftimpl.Position) {
	g.replica.ProveCommit(p)
	g.touch()
}

// Wake makes a sleeping group check that it still has a leader and a quorum.
func (g *Group) Wake() {
	g.replica.Wake()
	g.touch()
}

// Contact is when the replica last heard from its leader, or as leader from a
// quorum. It is zero if that never happened, and stands still during sleep.
func (g *Group) Contact() time.Time {
	g.hearSelf()
	return g.contact
}

// hearSelf keeps the contact of a sole voter current, since it is its own quorum.
func (g *Group) hearSelf() {
	if g.leads() && len(g.progress.Members.Voters) == 1 {
		g.contact = g.host.config.Loop.Now()
	}
}

func (g *Group) step(m raftimpl.Message, now time.Time) {
	g.touch()
	if !g.replica.Step(m) {
		return
	}
	if g.replica.Leader() == m.From {
		g.contact, g.heard = now, nil
		return
	}
	// heard is kept with the most recent first.
	voters := g.progress.Members.Voters
	g.heard = slices.DeleteFunc(g.heard, func(h hearing) bool { return h.from == m.From })
	g.heard = slices.Insert(g.heard, 0, hearing{m.From, now})
	g.heard = slices.DeleteFunc(g.heard, func(h hearing) bool { return !slices.Contains(voters, h.from) })
	if others := len(voters) / 2; g.leads() && others > 0 && others <= len(g.heard) {
		if at := g.heard[others-1].at; at.After(g.contact) {
			g.contact = at
		}
	}
}
