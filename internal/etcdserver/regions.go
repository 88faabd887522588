package etcdserver

import (
	"context"
	"encoding/json"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Regions lets an operator see and steer the regions and stores, through the
// placement driver wherever it runs. Calls return when the operation is complete.
type Regions struct {
	access  access
	lineage uint64
}

// Cluster returns the cluster's ID.
func (r *Regions) Cluster() uint64 { return r.access.cluster }

// Lineage is what a new store needs besides the cluster's ID.
func (r *Regions) Lineage() uint64 { return r.lineage }

// List returns the regions in key order.
func (r *Regions) List(ctx context.Context) ([]multiregion.RegionInfo, error) {
	answer, err := r.steer(ctx, steering{Action: listRegions})
	return answer.Regions, err
}

// Nodes returns the members and then the stores.
func (r *Regions) Nodes(ctx context.Context) ([]multiregion.NodeInfo, error) {
	answer, err := r.steer(ctx, steering{Action: listNodes})
	return answer.Nodes, err
}

// Survey asks the leader.
func (r *Regions) Survey(ctx context.Context) (Survey, error) {
	answer, err := r.steer(ctx, steering{Action: survey})
	return answer.Survey, err
}

// Split makes key the start of a new region.
func (r *Regions) Split(ctx context.Context, key []byte) error {
	_, err := r.steer(ctx, steering{Action: splitRegion, Key: key})
	return err
}

// Merge merges source into its neighbour target.
func (r *Regions) Merge(ctx context.Context, source, target multiregion.RegionID) error {
	_, err := r.steer(ctx, steering{Action: mergeRegion, Region: source, Target: target})
	return err
}

// Move takes a region's replica from one node to another.
func (r *Regions) Move(ctx context.Context, region multiregion.RegionID, from, to raftimpl.NodeID) error {
	_, err := r.steer(ctx, steering{Action: moveRegion, Region: region, From: from, To: to})
	return err
}

// AddStore makes a store known, so that it can be started.
func (r *Regions) AddStore(ctx context.Context, name string, peerURLs []string) (raftimpl.NodeID, error) {
	answer, err := r.steer(ctx, steering{Action: addStore, Name: name, PeerURLs: peerURLs})
	return answer.Added, err
}

// RemoveStore drains a store and removes it. That goes on if the caller gives up.
func (r *Regions) RemoveStore(ctx context.Context, id raftimpl.NodeID) error {
	_, err := r.steer(ctx, steering{Action: removeStore, From: id})
	return err
}

func (r *Regions) steer(ctx context.Context, call steering) (answer steered, err error) {
	err = r.access.persist(ctx, func() (bool, error) {
		// Passing the gate shows that the leader is in office, and that its driver's ledger is current.
		if _, err := r.access.view(ctx, false); err != nil {
			return true, err
		}
		answer, err = r.askLeader(ctx, call)
		onlyLooks := call.Action == listRegions || call.Action == listNodes || call.Action == survey
		switch {
		case ctx.Err() != nil:
			return true, ctx.Err()
		case err != nil || answer.Interrupted:
			return !onlyLooks, multiregion.ErrInterrupted
		case answer.Refusal != "":
			return true, answer.Refusal
		}
		return !answer.Busy, nil
	})
	return answer, err
}

// askLeader gives up when the leader changes, since a frozen one would never answer.
func (r *Regions) askLeader(ctx context.Context, call steering) (answer steered, err error) {
	leadership := r.access.leadership.Load()
	if leadership.Leader == 0 {
		return steered{Busy: true}, nil
	}
	if leadership.Leader == r.access.env.Self {
		return r.askDriver(ctx, call)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-leadership.changed:
			cancel()
		case <-ctx.Done():
		}
	}()
	request, err := json.Marshal(call)
	if err != nil {
		return answer, err
	}
	reply, err := r.access.env.Network.Call(ctx, leadership.Leader, channel.Admin, request)
	if err != nil {
		return answer, err
	}
	err = json.Unmarshal(reply, &answer)
	return answer, err
}

func (r *Regions) serve(ctx context.Context, request []byte) ([]byte, error) {
	var call steering
	if err := json.Unmarshal(request, &call); err != nil {
		return nil, err
	}
	answer, err := r.askDriver(ctx, call)
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer)
}

func (r *Regions) askDriver(ctx context.Context, call steering) (steered, error) {
	answers := make(chan steered, 1)
	r.access.env.Loop.Post(func() { call.run(r.access.core, func(a steered) { answers <- a }) })
	select {
	case answer := <-answers:
		return answer, nil
	case <-ctx.Done():
		return steered{}, ctx.Err()
	case <-r.access.stopped:
		return steered{}, ErrStopped
	}
}
