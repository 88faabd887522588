package multiregion

import (
	"bytes"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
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
	commandSplit
	commandChangeReplicas
	commandPrepareMerge
	commandAcceptMerge
	commandCommitMerge
	commandRollbackMerge
)

func encodeCommand(c command) (w wire.Writer) {
	c.encode(&w)
	return w
}

func decodeCommand(data []byte) (c command, err error) {
	r := wire.NewReader(data)
	switch r.Byte() {
	case commandBatch:
		c = decodeBatch(r)
	case commandSplit:
		c = split{decodeEpoch(r), bytes.Clone(r.Bytes()), RegionID(r.Uint()), r.Int()}
	case commandChangeReplicas:
		c = changeReplicas{decodeEpoch(r), raftimpl.DecodeMembership(r)}
	case commandPrepareMerge:
		c = prepareMerge{mergeID(r.Uint()), decodeEpoch(r)}
	case commandAcceptMerge:
		c = acceptMerge{mergeID(r.Uint()), decodeEpoch(r), decodeDescriptor(r)}
	case commandCommitMerge:
		c = commitMerge{mergeID(r.Uint()), RegionID(r.Uint()), raftimpl.DecodePosition(r)}
	case commandRollbackMerge:
		c = rollbackMerge{mergeID(r.Uint()), decodeEpoch(r)}
	default:
		r.Fail()
	}
	if err := r.Finish(); err != nil {
		return nil, fmt.Errorf("reading a region's command: %w", err)
	}
	return c, nil
}

// fate is how a command ended. The values are part of the peer protocol.
type fate byte

const (
	// done says that the command took effect, now or before.
	done fate = iota
	// refused says that it did not fit the region's epoch or state.
	refused
	// notLeader says that the node cannot decide. The command may yet take effect.
	notLeader
	// unanswered says that no node decided in time. The command may yet take effect.
	unanswered
	// indivisible says that a region to be split has only one key.
	indivisible
)

// result answers a command.
type result struct {
	fate   fate
	leader raftimpl.NodeID   // the sender's best guess
	at     raftimpl.Position // of the command's entry
	// regions are the region as its leader has it afterwards, and the one that a split made.
	regions []*Descriptor
}

func (res result) encode(w *wire.Writer) {
	w.Byte(byte(res.fate))
	w.Uint(uint64(res.leader))
	res.at.Encode(w)
	encodeList(w, res.regions, (*Descriptor).encode)
}

func decodeResult(r *wire.Reader) result {
	return result{fate(r.Byte()), raftimpl.NodeID(r.Uint()), raftimpl.DecodePosition(r), decodeList(r, decodeDescriptor)}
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
	if replica := n.replicas[region]; replica != nil && replica.leads() {
		replica.propose(who, data)
	} else if replica != nil {
		n.answer(who, result{fate: notLeader, leader: replica.group.Status().Leader})
	} else {
		n.answer(who, result{fate: notLeader})
	}
}

func (n *Node) answer(who caller, res result) {
	var w wire.Writer
	w.Uint(uint64(who.attempt))
	res.encode(&w)
	n.env.Network.Send(who.node, channel.RegionResult, w)
}
