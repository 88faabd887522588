package reader

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// remoteReplicas asks a region's replicas for a page, one after another. Any goroutine may use it.
type remoteReplicas struct {
	self    raftimpl.NodeID
	data    *local.Data
	network Network
	timeout time.Duration

	mu sync.Mutex
	// failed has the nodes whose last call failed. They are asked last, so that
	// one frozen node does not cost every read a timeout.
	failed map[raftimpl.NodeID]bool
}

// read prefers a healthy replica. It accepts a worse one only after every
// replica has answered that it is not that healthy.
func (r *remoteReplicas) read(ctx context.Context, region *multiregion.Descriptor, req pageRequest) (page, error) {
	for req.Accepts = local.Healthy; req.Accepts <= local.Corrupt; req.Accepts++ {
		if p, err := r.askEach(ctx, region, req); !errors.Is(err, local.ErrUnhealthy) {
			return p, err
		}
	}
	return page{}, fmt.Errorf("no replica of the keys from %.80q can be read: %w", req.Span.Start, mvcc.ErrDamaged)
}

// askEach returns local.ErrUnhealthy only if that is what every replica answers.
func (r *remoteReplicas) askEach(ctx context.Context, region *multiregion.Descriptor, req pageRequest) (page, error) {
	failure := local.ErrUnhealthy
	for _, node := range r.inOrderToAsk(region) {
		p, err := r.ask(ctx, node, req)
		if !worthAskingOthers(err) {
			return p, err
		}
		if !errors.Is(err, local.ErrUnhealthy) {
			failure = multiregion.ErrUnavailable
		}
	}
	return page{}, failure
}

func (r *remoteReplicas) ask(ctx context.Context, node raftimpl.NodeID, req pageRequest) (page, error) {
	if node == r.self {
		return readPage(r.data, req)
	}
	callCtx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	answer, err := r.network.Call(callCtx, node, channel.RegionRead, req.encode())
	// A call that the reader gave up on says nothing about the node.
	if ctx.Err() == nil {
		r.noteCall(node, err)
	}
	if err != nil {
		return page{}, multiregion.ErrUnavailable
	}
	return decodePage(answer, req.Span)
}

func (r *remoteReplicas) noteCall(node raftimpl.NodeID, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.failed[node] = true
	} else {
		delete(r.failed, node)
	}
}

// inOrderToAsk returns the nodes of a region's replicas, with those whose last call failed at the end.
func (r *remoteReplicas) inOrderToAsk(region *multiregion.Descriptor) []raftimpl.NodeID {
	replicas := region.Replicas()
	nodes := make([]raftimpl.NodeID, 0, len(replicas))
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, failed := range []bool{false, true} {
		for _, id := range replicas {
			if r.failed[id.Node] == failed {
				nodes = append(nodes, id.Node)
			}
		}
	}
	return nodes
}
