// Package peers keeps track of where a member can reach the cluster's other nodes,
// and of which have been removed. It knows nothing of what the nodes send each other.
package peers

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// ErrRemoved is how a member stops once the cluster has let it go.
var ErrRemoved = errors.New("the member has been permanently removed from the cluster; its data directory can be deleted")

// Config is what an AddressBook needs.
type Config struct {
	Network peer.Network
	// Initial are the members that this one was told of when it joined. They count
	// until its journal has caught up. The list is empty for a founder.
	Initial []multiregion.Address
	// Changed is told of all the nodes, whenever they may have changed.
	Changed func([]multiregion.Address)
	// ProveCommit is told of an entry of the journal that another member has applied.
	ProveCommit func(raftimpl.Position)
	// Fail stops the member.
	Fail func(error)
}

// AddressBook gathers the nodes' addresses from three sources. The first is the
// member's own journal. That may be far behind, and name none of the nodes that
// could bring it up to date. So the book also takes the nodes that the placement
// driver names in its polls, and the members that other members introduce while
// there is no leader. It lives on the loop.
type AddressBook struct {
	config Config

	// These are from the journal, as of the entry applied.
	members  []journal.Member
	excluded []raftimpl.NodeID
	applied  raftimpl.Position
	// polled are the nodes that the placement driver last named, stores too.
	polled []multiregion.Address
	// introduced are the members as of the entry introducedAt. They are dropped once the journal has applied that.
	introduced   []multiregion.Address
	introducedAt raftimpl.Index

	removed atomic.Bool
}

// NewAddressBook is called before the loop runs.
func NewAddressBook(c Config) *AddressBook {
	b := &AddressBook{config: c, introduced: c.Initial, introducedAt: multiregion.Origin.Index + 1}
	c.Network.Handle(channel.Introduction, b.handleIntroduction)
	c.Network.OnExcluded(b.leave)
	return b
}

// Removed tells any goroutine whether a peer has said that this member is removed.
func (b *AddressBook) Removed() bool { return b.removed.Load() }

// Applied is told of every view of the journal.
func (b *AddressBook) Applied(v *journal.View) {
	b.config.Network.SetFormat(v.Format)
	same := func(a, b journal.Member) bool { return a.ID == b.ID && slices.Equal(a.PeerURLs, b.PeerURLs) }
	changed := b.applied.Index == 0 || len(v.Removed) != len(b.excluded) || !slices.EqualFunc(v.Members, b.members, same)
	b.members, b.excluded, b.applied = v.Members, v.Removed, v.Applied
	if b.introduced != nil && b.applied.Index >= b.introducedAt {
		b.introduced, changed = nil, true
	}
	if !changed {
		return
	}
	b.config.Network.Exclude(b.excluded)
	b.update()
}

// leave stops the member when a peer turns it away. The member does not stop merely because
// its own journal shows the removal: until a peer has applied that too, the others may need its vote.
func (b *AddressBook) leave() {
	if !b.removed.Swap(true) {
		b.config.Fail(ErrRemoved)
	}
}

// Polled is told of the nodes that the placement driver has named.
func (b *AddressBook) Polled(nodes []multiregion.Address) {
	b.polled = nodes
	b.update()
}

// update gives each node the URLs of every source, since any of them may be the stale one.
func (b *AddressBook) update() {
	sources := slices.Concat(b.introduced, b.polled)
	for _, m := range b.members {
		sources = append(sources, m.Address())
	}
	var nodes []multiregion.Address
	for _, a := range sources {
		if i := slices.IndexFunc(nodes, func(n multiregion.Address) bool { return n.ID == a.ID }); i >= 0 {
			nodes[i].PeerURLs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(nodes[i].PeerURLs, a.PeerURLs))))
		} else if !slices.Contains(b.excluded, a.ID) {
			a.PeerURLs = slices.Sorted(slices.Values(a.PeerURLs))
			nodes = append(nodes, a)
		}
	}
	b.config.Changed(nodes)
}

// Introduce tells the other members of this one's members. It stands in for the
// driver's polls while there is no leader, whose election may need the vote of a
// member that has never heard of the candidate.
func (b *AddressBook) Introduce() {
	var w wire.Writer
	b.applied.Encode(&w)
	for _, m := range b.members {
		m.Address().Encode(&w)
	}
	for _, m := range b.members {
		b.config.Network.Send(m.ID, channel.Introduction, w)
	}
}

func (b *AddressBook) handleIntroduction(_ raftimpl.NodeID, payload []byte) {
	reader := wire.NewReader(payload)
	at := raftimpl.DecodePosition(reader)
	var members []multiregion.Address
	for reader.More() {
		members = append(members, multiregion.DecodeAddress(reader))
	}
	if reader.Finish() != nil || at.Index <= b.applied.Index {
		return
	}
	// The sender has applied the entry, so it is committed. That may be all the proof
	// there is: a learner can be the only one to know that one of two voters was removed.
	b.config.ProveCommit(at)
	if at.Index > b.introducedAt {
		b.introduced, b.introducedAt = members, at.Index
		b.update()
	}
}
