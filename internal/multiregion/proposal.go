package multiregion

import (
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// AttemptID pairs a Proposal with its Result. The sender chooses it.
type AttemptID uint64

// Proposal asks a node to put a command into the log of a region that it leads.
type Proposal struct {
	Attempt AttemptID
	Region  RegionID
	// Command is encoded already, so that a large batch is encoded once and off the loop.
	Command []byte
}

// Encode returns the proposal as a message.
func (p Proposal) Encode() []byte {
	w := make(wire.Writer, 0, len(p.Command)+20)
	w.Uint(uint64(p.Attempt))
	w.Uint(uint64(p.Region))
	return append(w, p.Command...)
}

// DecodeProposal reads what Proposal.Encode wrote. The command is not empty, and shares bytes with payload.
func DecodeProposal(payload []byte) (Proposal, error) {
	r := wire.NewReader(payload)
	p := Proposal{Attempt: AttemptID(r.Uint()), Region: RegionID(r.Uint()), Command: r.Rest()}
	if len(p.Command) == 0 {
		r.Fail()
	}
	return p, r.Finish()
}

// ResultCode says how a proposal ended. The values are part of the peer protocol.
type ResultCode byte

const (
	// ResultDone says that the command took effect, now or earlier.
	ResultDone ResultCode = iota
	// ResultRefused says that the command did not fit the region's epoch or state.
	ResultRefused
	// ResultNotLeader says that the node does not lead the region, or no longer does. The command may still take effect.
	ResultNotLeader
	// ResultUndecided says that the leader is not ready for the command, or that
	// no node answered in time. The command may still take effect.
	ResultUndecided
	// ResultIndivisible says that the leader found no key to split at. The region has only one key, or is damaged.
	ResultIndivisible
)

// Result answers a Proposal.
type Result struct {
	Code ResultCode
	// Leader is the answering node's best guess at the region's leader.
	Leader raftimpl.NodeID
	// Entry is the command's place in the region's log. The shipper records it as the proof of a batch.
	Entry raftimpl.Position
	// Regions holds the region as its leader has it afterwards and, after a
	// split, the new region. It is empty unless a leader answered.
	Regions []*Descriptor
}

// Encode returns the result as a message that answers an attempt.
func (res Result) Encode(attempt AttemptID) []byte {
	var w wire.Writer
	w.Uint(uint64(attempt))
	w.Byte(byte(res.Code))
	w.Uint(uint64(res.Leader))
	res.Entry.Encode(&w)
	EncodeDescriptors(&w, res.Regions)
	return w
}

// DecodeResult reads what Result.Encode wrote.
func DecodeResult(payload []byte) (AttemptID, Result, error) {
	r := wire.NewReader(payload)
	attempt := AttemptID(r.Uint())
	res := Result{ResultCode(r.Byte()), raftimpl.NodeID(r.Uint()), raftimpl.DecodePosition(r), DecodeDescriptors(r)}
	return attempt, res, r.Finish()
}
