package multiregion

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// maxStores keeps polls and the nodes' pings of each other small.
const maxStores = 256

// AddStore makes a store known. It gets replicas once it has started.
func (d *Driver) AddStore(name string, peerURLs []string, finished func(raftimpl.NodeID, error)) {
	if err := d.checkNewStore(name, peerURLs); err != nil {
		finished(0, err)
		return
	}
	added := store{Address: Address{raftimpl.NodeID(d.env.Rand.Uint64() | 1), name, peerURLs}}
	op := d.begin(stateAddingStore, func(err error) { finished(added.ID, err) })
	op.log(added, func() {
		d.refresh()
		op.end(nil)
	})
}

func (d *Driver) checkNewStore(name string, peerURLs []string) error {
	switch {
	case slices.ContainsFunc(d.operations, func(op *operation) bool { return op.state == stateAddingStore }):
		return ErrBusy
	case name == "" || len(peerURLs) == 0:
		return Refusal("a store needs a name and a peer URL")
	case d.placement.Replicas == 0:
		return Refusal("every member holds every region, so a store would get none: run the members with --region-replicas first")
	case len(d.ledger().stores) >= maxStores:
		return refusef("a cluster can have %d stores at most", maxStores)
	}
	for _, n := range d.census.nodes {
		if n.Name == name {
			return refusef("node %s is already named %q", n.ID, name)
		}
		if i := slices.IndexFunc(peerURLs, func(url string) bool { return slices.Contains(n.PeerURLs, url) }); i >= 0 {
			return refusef("node %s already has the peer URL %q", n.ID, peerURLs[i])
		}
	}
	return nil
}

// RemoveStore logs the intent, so that the draining goes on under any leader,
// and finishes once the store holds nothing and is gone.
func (d *Driver) RemoveStore(id raftimpl.NodeID, finished func(error)) {
	n := d.census.byID[id]
	switch {
	case n == nil:
		finished(refusef("there is no store %s", id))
		return
	case !n.isStore:
		finished(refusef("node %s is a member, not a store", id))
		return
	}
	op := d.begin(stateRemovingStore, finished)
	var wait func()
	wait = func() {
		if d.census.byID[id] == nil {
			op.end(nil)
		} else {
			op.after(pollInterval, wait)
		}
	}
	op.log(storeAdvance{id, storeDraining}, wait)
}

func (p *planner) removeDrainedStores(ledger *Ledger) {
	for _, s := range ledger.stores {
		if s.stage != storeDraining || !p.isDrained(s.ID) {
			continue
		}
		p.journal.Log(storeAdvance{s.ID, storeRemoved}, func() {
			if p.census.byID[s.ID] == nil {
				return
			}
			p.refresh()
			p.env.Logger.Info("removed a store", "store", s.ID)
			p.env.Trace.Emit(trace.Event{Kind: trace.StoreRemoved})
			// A poll that does not list it tells the store to stop.
			p.env.Network.Send(s.ID, channel.Poll, poll{term: p.term, nodes: p.census.addresses()}.encode())
		})
	}
}

// StoreURLs returns the peer URLs of all stores.
func (l *Ledger) StoreURLs() (urls []string) {
	for _, s := range l.stores {
		urls = append(urls, s.PeerURLs...)
	}
	return urls
}
