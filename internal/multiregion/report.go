package multiregion

import (
	"maps"
	"slices"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Address says how a node is reached.
type Address struct {
	ID       raftimpl.NodeID
	Name     string
	PeerURLs []string
}

// Encode appends the address to w.
func (a Address) Encode(w *wire.Writer) {
	w.Uint(uint64(a.ID))
	w.Text(a.Name)
	w.Texts(a.PeerURLs)
}

// DecodeAddress reads what Address.Encode wrote.
func DecodeAddress(r *wire.Reader) Address {
	return Address{raftimpl.NodeID(r.Uint()), r.Text(), r.Texts()}
}

// Report is what a node says of one of its replicas.
type Report struct {
	ID RegionID
	// Serial is zero for a replica that is gone.
	Serial raftimpl.Serial
	// Region is nil for a replica that has no state, and then so is the rest.
	Region      *Descriptor
	Applied     raftimpl.Index
	Bytes, Keys int64
	Leads       bool
	Frozen      bool
	// Durable says that a restart would find the replica as it was after its last split, or later.
	Durable bool
	Damaged bool
}

func (rp Report) encode(w *wire.Writer) {
	w.Uint(uint64(rp.ID))
	w.Uint(uint64(rp.Serial))
	if w.Bool(rp.Region != nil); rp.Region == nil {
		return
	}
	rp.Region.encode(w)
	w.Uint(uint64(rp.Applied))
	w.Int(rp.Bytes)
	w.Int(rp.Keys)
	w.Bool(rp.Leads)
	w.Bool(rp.Frozen)
	w.Bool(rp.Durable)
	w.Bool(rp.Damaged)
}

func decodeReport(r *wire.Reader) Report {
	rp := Report{ID: RegionID(r.Uint()), Serial: raftimpl.Serial(r.Uint())}
	if r.Bool() {
		rp.Region, rp.Applied, rp.Bytes, rp.Keys = decodeDescriptor(r), raftimpl.Index(r.Uint()), r.Int(), r.Int()
		rp.Leads, rp.Frozen, rp.Durable, rp.Damaged = r.Bool(), r.Bool(), r.Bool(), r.Bool()
	}
	return rp
}

// Reports describes the node's replicas, by region.
func (n *Node) Reports() []Report { return n.reports(slices.Sorted(maps.Keys(n.replicas))) }

func (n *Node) reports(ids []RegionID) []Report {
	reports := make([]Report, len(ids))
	for i, id := range ids {
		rp, r := &reports[i], n.replicas[id]
		if rp.ID = id; r == nil {
			continue
		}
		if rp.Serial = r.serial; r.state != nil {
			usage := r.state.usage()
			rp.Region, rp.Applied, rp.Bytes, rp.Keys = r.state.Descriptor, r.state.applied.Index, usage.Bytes, usage.Keys
			rp.Leads, rp.Frozen, rp.Durable, rp.Damaged = r.leads(), r.state.frozen, r.isDurable(), n.isDamaged(r.state)
		}
	}
	return reports
}

// poll is the driver's message to a node. It is the only one, so a store needs
// to know neither the journal nor its leader.
type poll struct {
	term raftimpl.Term
	// seen is the serial of the last answer that the driver took.
	seen   uint64
	nodes  []Address
	orders []order
}

func (p poll) encode() (w wire.Writer) {
	w.Uint(uint64(p.term))
	w.Uint(p.seen)
	encodeList(&w, p.nodes, Address.Encode)
	encodeList(&w, p.orders, order.encode)
	return w
}

// answer is a node's reports: all, or those that changed since the answer before.
type answer struct {
	serial  uint64
	whole   bool
	leaving bool
	condition
	reports []Report
}

func (a answer) encode() (w wire.Writer) {
	w.Uint(a.serial)
	w.Bool(a.whole)
	w.Bool(a.leaving)
	a.condition.encode(&w)
	encodeList(&w, a.reports, Report.encode)
	return w
}

func decodeAnswer(payload []byte) (answer, error) {
	r := wire.NewReader(payload)
	return answer{r.Uint(), r.Bool(), r.Bool(), decodeCondition(r), decodeList(r, decodeReport)}, r.Finish()
}

// order is for one replica. Each rests on what the journal has committed, and
// so is safe however late it comes, but for the last two kinds.
type order struct {
	kind   orderKind
	region RegionID
	serial raftimpl.Serial
	proof  raftimpl.Position
	to     raftimpl.NodeID
}

// orderKind values are part of the peer protocol.
type orderKind byte

const (
	// orderProve says that the entry at proof is committed.
	orderProve orderKind = iota
	// orderTransfer asks a leader to hand over.
	orderTransfer
	// orderRemoved destroys a replica that its region has removed.
	orderRemoved
	// orderMerged says that the region is merged away, but a neighbour here may yet need the replica.
	orderMerged
	// orderMergedElsewhere destroys a replica of such a region that nothing here needs.
	orderMergedElsewhere
	// orderSummon starts a replica on a reseeded node.
	orderSummon
	// orderReseed is for the whole node.
	orderReseed
)

func (o order) encode(w *wire.Writer) {
	w.Byte(byte(o.kind))
	w.Uint(uint64(o.region))
	w.Uint(uint64(o.serial))
	o.proof.Encode(w)
	w.Uint(uint64(o.to))
}

func decodeOrder(r *wire.Reader) order {
	return order{orderKind(r.Byte()), RegionID(r.Uint()), raftimpl.Serial(r.Uint()), raftimpl.DecodePosition(r), raftimpl.NodeID(r.Uint())}
}

// reporter is a node's side of the polls. An idle replica adds nothing to them.
type reporter struct {
	node    *Node
	meet    func([]Address)
	nodes   []Address
	term    raftimpl.Term
	serial  uint64 // of the last answer; it starts at random, so a restart is noticed
	changed map[RegionID]bool
	leaving bool
}

func (rp *reporter) note(id RegionID) { rp.changed[id] = true }

func (rp *reporter) handlePoll(from raftimpl.NodeID, payload []byte) {
	r, n := wire.NewReader(payload), rp.node
	p := poll{raftimpl.Term(r.Uint()), r.Uint(), decodeList(r, DecodeAddress), decodeList(r, decodeOrder)}
	if r.Finish() != nil || p.term < rp.term {
		return
	}
	rp.term = p.term
	n.shortage.notePoll()
	if !slices.EqualFunc(p.nodes, rp.nodes, func(a, b Address) bool { return a.ID == b.ID && slices.Equal(a.PeerURLs, b.PeerURLs) }) {
		rp.nodes = p.nodes
		rp.meet(p.nodes)
	}
	for _, o := range p.orders {
		if o.kind < orderSummon || p.seen == rp.serial {
			n.obey(o)
		}
	}

	a := answer{serial: rp.serial + 1, whole: p.seen != rp.serial, leaving: rp.leaving, condition: n.scrubber.report()}
	if a.whole {
		a.reports = n.Reports()
	} else {
		a.reports = n.reports(slices.Sorted(maps.Keys(rp.changed)))
	}
	if rp.serial = a.serial; len(rp.changed) > 0 {
		rp.changed = map[RegionID]bool{}
	}
	n.env.Network.Send(from, channel.Report, a.encode())
}

func (n *Node) obey(o order) {
	switch ailment := &n.scrubber.condition.ailment; {
	case o.kind == orderSummon:
		n.summon(raftimpl.GroupID(o.region), o.serial)
	case o.kind == orderReseed && (*ailment == ailmentFound || *ailment == ailmentAssessed):
		*ailment = ailmentReseeding
		n.env.Fail(ErrReseed)
	}
	r := n.replicas[o.region]
	if r == nil || r.serial != o.serial || r.stopped {
		return
	}
	switch o.kind {
	case orderProve:
		r.group.ProveCommit(o.proof)
	case orderTransfer:
		r.group.TransferLeadership(o.to)
	case orderRemoved:
		n.destroy(r, r.serial+1, func() {})
	case orderMerged:
		r.merged = true
	case orderMergedElsewhere:
		n.destroy(r, never, func() {})
	}
}
