// Package peer carries opaque bytes between the nodes of one cluster. Network is the interface, and
// Transport implements it over gRPC. Package simnet has a faulty implementation for simulations.
// This package knows nothing of what the bytes mean.
package peer

import (
	"context"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// MaxPayload is the largest message, request or reply that a Network carries.
const MaxPayload = 1<<30 + 1<<20

// Network is one node's view of the others. Handlers are registered before
// the node's loop starts.
type Network interface {
	// Send queues a message and returns at once. It may be lost, delayed,
	// reordered or repeated. The payload must not change afterwards. A message
	// to the node itself is posted straight to its loop.
	Send(to raftimpl.NodeID, ch channel.ID, payload []byte)
	// Handle sets the step that runs for each message on a channel. The step may keep the payload.
	Handle(ch channel.ID, step func(from raftimpl.NodeID, payload []byte))

	// Call asks another node and waits for its answer, so steps must not use
	// it. It fails at once if the node cannot be reached.
	Call(ctx context.Context, to raftimpl.NodeID, ch channel.ID, request []byte) ([]byte, error)
	// Serve sets the function that answers a channel's calls. It runs off the loop.
	Serve(ch channel.ID, answer func(ctx context.Context, request []byte) ([]byte, error))

	// OnLoss adds a step that runs when a connection with a node breaks or
	// messages to it were dropped. It is a hint: loss can also be silent.
	OnLoss(step func(raftimpl.NodeID))

	// Exclude names the nodes that have been removed from the cluster. Nothing
	// of theirs is delivered from then on, even over an open connection.
	Exclude(nodes []raftimpl.NodeID)
	// OnExcluded sets the step that runs whenever another node refuses this one because the cluster
	// has removed it.
	OnExcluded(step func())

	// SetFormat tells the network which format the cluster has recorded. New connections state it as
	// their protocol version, so a node that is too old for that format refuses them. It never
	// lowers the version.
	SetFormat(wire.Format)
}
