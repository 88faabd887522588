package recovery

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// ErrStartAgain comes from a node that has stopped because its store is damaged, and that can now be started again.
var ErrStartAgain = errors.New("the node is to be started again")

// Damaged is a node that damage to its store has stopped.
type Damaged struct {
	Dir      *datadir.Dir
	Identity datadir.Identity
	// Peers are nodes that it has heard of, beside those in its directory.
	Peers  []datadir.Peer
	Dial   peer.Dialer
	Logger *slog.Logger
}

// Reseed empties the node's store, and returns ErrStartAgain if the node may then
// start. The WAL stays, with its votes and acknowledgements, so the node remains
// the same member, and its replicas ask for snapshots.
//
// ordered says that the placement driver asked for this. Only the driver knows that the
// other nodes have everything, so without its order the damaged files are kept aside.
func (d Damaged) Reseed(cause error, ordered bool) error {
	id := d.Identity
	id.Reseeded = true
	if !id.Store {
		members, err := d.findMembers(ordered)
		if err != nil && ordered {
			d.Logger.Warn("put off refilling this node", "cause", err)
			return ErrStartAgain
		}
		if err != nil {
			return err
		}
		id.Joined, id.Peers = true, bootstrap.PeersOf(members)
	}
	if err := d.Dir.Empty(id, !ordered); err != nil {
		return fmt.Errorf("emptying the damaged store: %w", err)
	}
	if !ordered {
		d.Logger.Error("kept the damaged files; delete them once the cluster is healthy", "folder", d.Dir.Damaged(), "cause", cause)
	}
	d.Logger.Warn("emptied this node's damaged store, to refill it from the others")
	return ErrStartAgain
}

// findMembers returns the cluster's members, if enough of them run to do without this one.
func (d Damaged) findMembers(ordered bool) ([]journal.Member, error) {
	id, wait := d.Identity, bootstrap.LongWait
	if ordered {
		wait = bootstrap.BriefWait
	}
	known := slices.Concat(id.Peers, d.Peers)
	if dir, err := disk.OpenDir(d.Dir.Journal()); err == nil {
		known = append(known, bootstrap.PeersOf(journal.StoredMembers(dir))...)
	}
	ask := func(peers []datadir.Peer) []bootstrap.Greeting {
		greetings := bootstrap.Ask(context.Background(), d.Dial, bootstrap.URLsExcept(peers, id.Node), wait)
		return slices.DeleteFunc(greetings, func(g bootstrap.Greeting) bool {
			return g.Cluster != id.Cluster || g.Lineage != id.Lineage || g.Member == id.Node || len(g.Members) == 0
		})
	}
	// Members may have joined since this one last stored their addresses. Any member
	// that answers knows of them, so the second round asks the members that the first named.
	greetings := ask(bootstrap.PeersOf(bootstrap.Latest(ask(known)).Members))
	members := bootstrap.Latest(greetings).Members
	if !canDoWithout(id.Node, members, greetings) {
		return nil, errors.New("too few other members are running to refill this one: start them, or restore the cluster from a snapshot")
	}
	return members, nil
}

// canDoWithout reports whether a quorum of the voters, or else all the other voters,
// are running. That must be no stricter than the driver's own condition for ordering a
// reseed. Otherwise each order would only restart the member, over and over.
func canDoWithout(self raftimpl.NodeID, members []journal.Member, running []bootstrap.Greeting) bool {
	voters, others, answered := 0, 0, 0
	for _, m := range members {
		if m.Learner {
			continue
		}
		voters++
		if m.ID != self {
			others++
		}
		if slices.ContainsFunc(running, func(g bootstrap.Greeting) bool { return g.Member == m.ID }) {
			answered++
		}
	}
	return answered > 0 && answered >= min(others, voters/2+1)
}
