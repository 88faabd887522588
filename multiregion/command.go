package multiregion

import (
	"fmt"

	"github.com/hmetcd/hmetcd/raftimpl"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

// command is an entry of a region's log.
type command interface {
	encode(*wire.Writer)
	// apply calls r.finish once, in this step or a later one. Its effect
	// depends only on the replica's state, so that all replicas agree.
	apply(r *replica, at raftimpl.Position)
}

// The kinds of command. The values are stored.
const (
	commandBatch byte = iota
)

func decodeCommand(data []byte) (c command, err error) {
	r := wire.NewReader(data)
	switch r.Byte() {
	case commandBatch:
		c = decodeBatch(r)
	default:
		r.Fail()
	}
	if err := r.Finish(); err != nil {
		return nil, fmt.Errorf("reading a region's command: %w", err)
	}
	return c, nil
}

// verdict is how a command ended. The values are part of the peer protocol.
type verdict byte

const (
	// done says that the command took effect, now or before.
	done verdict = iota
	// refused says that it did not fit the region's epoch or state.
	refused
	// notLeader says that the node cannot decide. The command may yet take effect.
	notLeader
	// unanswered says that no node decided in time. The command may yet take effect.
	unanswered
)

// result answers a command.
type result struct {
	verdict verdict
	leader  raftimpl.NodeID   // the sender's best guess
	at      raftimpl.Position // of the command's entry
}

func (res result) encode(w *wire.Writer) {
	w.Byte(byte(res.verdict))
	w.Uint(uint64(res.leader))
	res.at.Encode(w)
}

func decodeResult(r *wire.Reader) result {
	return result{verdict: verdict(r.Byte()), leader: raftimpl.NodeID(r.Uint()), at: raftimpl.DecodePosition(r)}
}

// caller is who waits for a result.
type caller struct {
	node    raftimpl.NodeID
	attempt attemptID
}

func (n *Node) handleCommand(from raftimpl.NodeID, payload []byte) {
	r := wire.NewReader(payload)
	who, region, data := caller{from, attemptID(r.Uint())}, RegionID(r.Uint()), r.Rest()
	if r.Finish() != nil || len(data) == 0 {
		n.env.Logger.Warn("dropped a malformed region command", "from", from)
		return
	}
	if replica := n.replicas[region]; replica != nil {
		replica.propose(who, data)
	} else {
		n.answer(who, result{verdict: notLeader})
	}
}

func (n *Node) answer(who caller, res result) {
	var w wire.Writer
	w.Uint(uint64(who.attempt))
	res.encode(&w)
	n.env.Network.Send(who.node, channelResult, w)
}
