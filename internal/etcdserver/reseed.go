package etcdserver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

var (
	// ErrReseed is the one failure that leaves a node running, so that it can hand over before it is closed.
	ErrReseed = multiregion.ErrReseed
	// ErrStartAgain comes from the Start or Close of a node that has stopped for its damage, and will now start.
	ErrStartAgain = errors.New("the node is to be started again")
)

// reseed empties the store of a node that damage has stopped. The WAL has its
// votes and acknowledgements, so it stays the same member, and its replicas ask
// for snapshots. Only the driver knows that the others have everything; a node
// that could not wait for its order keeps the damaged files.
func (p *process) reseed(cause error) error {
	id, ordered := p.identity, errors.Is(cause, ErrReseed)
	id.Reseeded = true
	if !id.Store {
		members, err := p.findOthers(ordered)
		if err != nil && ordered {
			p.env.Logger.Warn("put off refilling this node", "cause", err)
			return ErrStartAgain
		}
		if err != nil {
			return err
		}
		id.Joined, id.Peers = true, peersOf(members)
	}
	if err := p.dir.Empty(id, !ordered); err != nil {
		return fmt.Errorf("emptying the damaged store: %w", err)
	}
	if !ordered {
		p.env.Logger.Error("kept the damaged files; delete them once the cluster is healthy", "folder", p.dir.Damaged(), "cause", cause)
	}
	p.env.Logger.Warn("emptied this node's damaged store, to refill it from the others")
	return ErrStartAgain
}

// findOthers returns the members, if enough of them run to do without this one.
func (p *process) findOthers(ordered bool) ([]journal.Member, error) {
	id, wait := p.identity, greetingWaitExisting
	if ordered {
		wait = greetingWaitNew
	}
	known := slices.Concat(id.Peers, p.config.InitialCluster, p.known)
	if dir, err := disk.OpenDir(p.dir.Journal()); err == nil {
		known = append(known, peersOf(journal.StoredMembers(dir))...)
	}
	ask := func(peers []datadir.Peer) []greeting {
		return slices.DeleteFunc(askPeers(context.Background(), p.config.PeerDial, urlsExcept(peers, id.Node), wait), func(g greeting) bool {
			return g.Cluster != id.Cluster || g.Lineage != id.Lineage || g.Member == id.Node || len(g.Members) == 0
		})
	}
	// Members may have joined since this one last stored their addresses, and any that answers knows of them.
	greetings := ask(peersOf(latestOf(ask(known)).Members))
	members := latestOf(greetings).Members
	if !canDoWithout(id.Node, members, greetings) {
		return nil, errors.New("too few other members are running to refill this one: start them, or restore the cluster from a snapshot")
	}
	return members, nil
}

// canDoWithout asks no more than the driver does, or an order would restart the member over and over.
func canDoWithout(self raftimpl.NodeID, members []journal.Member, running []greeting) bool {
	voters, others, answered := 0, 0, 0
	for _, m := range members {
		if m.Learner {
			continue
		}
		if voters++; m.ID != self {
			others++
		}
		if slices.ContainsFunc(running, func(g greeting) bool { return g.Member == m.ID }) {
			answered++
		}
	}
	return answered > 0 && answered >= min(others, majority(voters))
}

func peersOf(members []journal.Member) (peers []datadir.Peer) {
	for _, m := range members {
		peers = append(peers, datadir.Peer{ID: m.ID, Name: m.Name, URLs: m.PeerURLs})
	}
	return peers
}
