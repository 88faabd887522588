package multiregion

import (
	"fmt"
	"time"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// IdlePollInterval is how often the placement driver polls a node when nothing is going on.
const IdlePollInterval = 500 * time.Millisecond

// ErrReseed is how a node stops when the placement driver orders it to give up
// its damaged store, and to take all that it held from the other nodes again.
var ErrReseed = fmt.Errorf("this node is to be refilled from the others: %w", mvcc.ErrDamaged)

// Poll is the placement driver's request for a node's reports. A node only ever
// answers the driver, so a store needs to know neither the journal nor its leader.
type Poll struct {
	// Term is the journal's term. A node ignores a driver of an earlier term than it has heard from.
	Term raftimpl.Term
	// LastReply is the Sequence of the last reply that the driver took from this node.
	LastReply uint64
	// Nodes are all the cluster's members and stores.
	Nodes  []Address
	Orders []Order
}

// Encode returns the poll as a message.
func (p Poll) Encode() []byte {
	var w wire.Writer
	w.Uint(uint64(p.Term))
	w.Uint(p.LastReply)
	encodeList(&w, p.Nodes, Address.Encode)
	encodeList(&w, p.Orders, Order.encode)
	return w
}

// DecodePoll reads what Poll.Encode wrote.
func DecodePoll(payload []byte) (Poll, error) {
	r := wire.NewReader(payload)
	p := Poll{raftimpl.Term(r.Uint()), r.Uint(), decodeList(r, DecodeAddress), decodeList(r, decodeOrder)}
	return p, r.Finish()
}

// Order is an instruction from the placement driver to one replica, or for OrderReseed to the whole node.
type Order struct {
	Kind   OrderKind
	Region RegionID
	Serial raftimpl.Serial
	// Proof is for OrderProveCommit.
	Proof raftimpl.Position
	// To is for OrderTransferLeader.
	To raftimpl.NodeID
}

// OrderKind says what an Order asks for. The values are part of the peer protocol.
type OrderKind byte

const (
	// OrderProveCommit says that the entry at Proof is committed, so that the replica can apply it without a leader.
	OrderProveCommit OrderKind = iota
	// OrderTransferLeader asks a region's leader to hand over to the node To.
	OrderTransferLeader
	// OrderDestroyRemoved destroys a replica that its region has removed.
	OrderDestroyRemoved
	// OrderMarkMerged says that the region has been merged away. The replica
	// stays, because the target's replica on this node may have yet to absorb it.
	OrderMarkMerged
	// OrderDestroyMerged destroys a replica of a merged-away region that nothing on this node needs.
	OrderDestroyMerged
	// OrderStartReplica starts a replica on a node that has been reseeded.
	OrderStartReplica
	// OrderReseed has a damaged node stop with ErrReseed.
	OrderReseed
)

// IsSafeWhenLate reports whether an order of this kind may be obeyed however
// late it arrives. The others rest on the node's last reply, and are obeyed only
// if the poll shows that the driver has seen that reply.
func (k OrderKind) IsSafeWhenLate() bool { return k < OrderStartReplica }

func (o Order) encode(w *wire.Writer) {
	w.Byte(byte(o.Kind))
	w.Uint(uint64(o.Region))
	w.Uint(uint64(o.Serial))
	o.Proof.Encode(w)
	w.Uint(uint64(o.To))
}

func decodeOrder(r *wire.Reader) Order {
	return Order{OrderKind(r.Byte()), RegionID(r.Uint()), raftimpl.Serial(r.Uint()), raftimpl.DecodePosition(r), raftimpl.NodeID(r.Uint())}
}

// PollReply is a node's answer to a Poll.
type PollReply struct {
	// Sequence rises by one with each reply.
	Sequence uint64
	// Full says that Reports has every replica. Otherwise it has only those that
	// have changed since the previous reply, so idle regions cost nothing.
	Full bool
	// ShuttingDown says that the node is handing over what it leads, in order to stop.
	ShuttingDown bool
	Condition    Condition
	Reports      []Report
}

// Encode returns the reply as a message.
func (p PollReply) Encode() []byte {
	var w wire.Writer
	w.Uint(p.Sequence)
	w.Bool(p.Full)
	w.Bool(p.ShuttingDown)
	p.Condition.encode(&w)
	encodeList(&w, p.Reports, Report.encode)
	return w
}

// DecodePollReply reads what PollReply.Encode wrote.
func DecodePollReply(payload []byte) (PollReply, error) {
	r := wire.NewReader(payload)
	p := PollReply{r.Uint(), r.Bool(), r.Bool(), decodeCondition(r), decodeList(r, decodeReport)}
	return p, r.Finish()
}

// Report is what a node says of one of its replicas.
type Report struct {
	ID RegionID
	// Serial is zero for a replica that is gone from the node.
	Serial raftimpl.Serial
	// Region is nil for a replica that has no state. The fields below are then zero.
	Region      *Descriptor
	Applied     raftimpl.Index
	Bytes, Keys int64
	Leads       bool
	// Frozen says that the region is the source of an open merge.
	Frozen bool
	// Durable says that a restart would find the replica as it was after its last split, or later.
	Durable bool
	// Damaged says that the node has found some of the replica's data corrupt.
	Damaged bool
}

func (rp Report) encode(w *wire.Writer) {
	w.Uint(uint64(rp.ID))
	w.Uint(uint64(rp.Serial))
	w.Bool(rp.Region != nil)
	if rp.Region == nil {
		return
	}
	rp.Region.Encode(w)
	w.Uint(uint64(rp.Applied))
	w.Int(rp.Bytes)
	w.Int(rp.Keys)
	w.Bool(rp.Leads)
	w.Bool(rp.Frozen)
	w.Bool(rp.Durable)
	w.Bool(rp.Damaged)
}

func decodeReport(r *wire.Reader) Report {
	id, serial := RegionID(r.Uint()), raftimpl.Serial(r.Uint())
	if !r.Bool() {
		return Report{ID: id, Serial: serial}
	}
	return Report{
		ID: id, Serial: serial, Region: DecodeDescriptor(r), Applied: raftimpl.Index(r.Uint()), Bytes: r.Int(), Keys: r.Int(),
		Leads: r.Bool(), Frozen: r.Bool(), Durable: r.Bool(), Damaged: r.Bool(),
	}
}

// RepairState says how far a node has come since it found damage in its store.
// The values are part of the peer protocol.
type RepairState byte

const (
	// RepairNotNeeded is a node that has found no damage.
	RepairNotNeeded RepairState = iota
	// RepairAssessing is a node that has found damage, and is checking all its replicas.
	RepairAssessing
	// RepairAssessed is a node that has checked them. Those that it does not report as damaged are intact.
	RepairAssessed
	// RepairReseeding is a node that has been ordered to reseed, and is stopping.
	RepairReseeding
)

// Condition is what a node says of the health of its store, in every PollReply.
type Condition struct {
	Repair RepairState
	// Reseeded says that the node once gave up its store. It lost its tombstones
	// then, so only the driver may start replicas on it.
	Reseeded bool
	// Disputed says that some data here differs from its other copies, and that no majority says which is right.
	Disputed bool
	// HasJournal says that the node is a member and has the journal's state.
	HasJournal bool
	// JournalIndexDamaged says that the node could not supply a snapshot of the journal.
	JournalIndexDamaged bool
	// OtherCopiesVerified says that, since the damage was found, another voter of
	// each region here has read its own copy without meeting damage.
	OtherCopiesVerified bool
}

func (c Condition) encode(w *wire.Writer) {
	w.Byte(byte(c.Repair))
	for _, flag := range []bool{c.Reseeded, c.Disputed, c.HasJournal, c.JournalIndexDamaged, c.OtherCopiesVerified} {
		w.Bool(flag)
	}
}

func decodeCondition(r *wire.Reader) Condition {
	return Condition{RepairState(r.Byte()), r.Bool(), r.Bool(), r.Bool(), r.Bool(), r.Bool()}
}
