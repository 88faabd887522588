// Package admin takes an operator's commands about regions and stores to the
// placement driver, which runs on the journal's leader. Regions is the calling
// side, on any member, and Handler the leader's. The package makes no decision
// about placement itself.
package admin

import (
	"context"
	"encoding/json"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// Regions lets an operator see and change the regions and stores. Each method returns when its operation is complete.
type Regions struct {
	cluster, lineage uint64
	waiter           *request.Waiter
	views            *request.Views
	leadership       *request.Leadership
	network          peer.Network
	local            *Handler
}

// NewRegions sends commands over the network, or to local while this member leads.
func NewRegions(p request.Path, network peer.Network, local *Handler, cluster, lineage uint64) *Regions {
	return &Regions{cluster: cluster, lineage: lineage, waiter: p.Waiter, views: p.Views, leadership: p.Leadership, network: network, local: local}
}

// Cluster returns the cluster's ID.
func (r *Regions) Cluster() uint64 { return r.cluster }

// Lineage tells this cluster from those that --force-new-cluster has made out of it,
// which have the same ID. A new store needs both the ID and the lineage.
func (r *Regions) Lineage() uint64 { return r.lineage }

// List returns the regions in key order.
func (r *Regions) List(ctx context.Context) ([]multiregion.RegionInfo, error) {
	answer, err := r.send(ctx, command{Action: listRegions})
	return answer.Regions, err
}

// Nodes returns the members and then the stores.
func (r *Regions) Nodes(ctx context.Context) ([]multiregion.NodeInfo, error) {
	answer, err := r.send(ctx, command{Action: listNodes})
	return answer.Nodes, err
}

// Overview returns all that the leader knows of the nodes and the regions.
func (r *Regions) Overview(ctx context.Context) (Overview, error) {
	answer, err := r.send(ctx, command{Action: overview})
	return answer.Overview, err
}

// Split makes key the start of a new region.
func (r *Regions) Split(ctx context.Context, key []byte) error {
	_, err := r.send(ctx, command{Action: splitRegion, Key: key})
	return err
}

// Merge merges source into its neighbour target.
func (r *Regions) Merge(ctx context.Context, source, target multiregion.RegionID) error {
	_, err := r.send(ctx, command{Action: mergeRegion, Region: source, Target: target})
	return err
}

// Move takes a region's replica from one node to another.
func (r *Regions) Move(ctx context.Context, region multiregion.RegionID, from, to raftimpl.NodeID) error {
	_, err := r.send(ctx, command{Action: moveRegion, Region: region, From: from, To: to})
	return err
}

// AddStore makes a store known, so that it can be started.
func (r *Regions) AddStore(ctx context.Context, name string, peerURLs []string) (raftimpl.NodeID, error) {
	answer, err := r.send(ctx, command{Action: addStore, Name: name, PeerURLs: peerURLs})
	return answer.Added, err
}

// RemoveStore drains a store and removes it. That goes on if the caller gives up.
func (r *Regions) RemoveStore(ctx context.Context, id raftimpl.NodeID) error {
	_, err := r.send(ctx, command{Action: removeStore, From: id})
	return err
}

// send repeats a command while the driver is busy. After an interruption it repeats
// only a command that changes nothing, since any other may have taken effect already.
func (r *Regions) send(ctx context.Context, c command) (answer reply, err error) {
	err = r.waiter.Retry(ctx, func() (bool, error) {
		// A linearizable view shows that the leader is in office, and that its driver's ledger is current.
		if _, err := r.views.Linearizable(ctx); err != nil {
			return true, err
		}
		answer, err = r.askLeader(ctx, c)
		readOnly := c.Action == listRegions || c.Action == listNodes || c.Action == overview
		switch {
		case ctx.Err() != nil:
			return true, ctx.Err()
		case err != nil || answer.Interrupted:
			return !readOnly, multiregion.ErrInterrupted
		case answer.Refusal != "":
			return true, answer.Refusal
		}
		return !answer.Busy, nil
	})
	return answer, err
}

// askLeader gives up when the leader changes, since a frozen one would never answer.
func (r *Regions) askLeader(ctx context.Context, c command) (answer reply, err error) {
	status := r.leadership.Status()
	if status.Leader == 0 {
		return reply{Busy: true}, nil
	}
	if status.Leader == r.leadership.Self() {
		return r.local.execute(ctx, c)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-status.Changed:
			cancel()
		case <-ctx.Done():
		}
	}()
	encoded, err := json.Marshal(c)
	if err != nil {
		return answer, err
	}
	encoded, err = r.network.Call(ctx, status.Leader, channel.Admin, encoded)
	if err != nil {
		return answer, err
	}
	err = json.Unmarshal(encoded, &answer)
	return answer, err
}
