package multiregion

import (
	"math"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// notice is what the driver tells a node about the cluster, along with each
// poll. It has a channel of its own, which a node of format 1 ignores.
type notice struct {
	term   raftimpl.Term
	format wire.Format
	// spare says that the driver knows the node to be short, and that the cluster can do without it.
	spare   bool
	outlook Outlook
}

// Outlook is how the cluster stands, for a node that may be too far behind to know.
type Outlook struct {
	Share
	// Compacted and SafePoint are the journal's.
	Compacted, SafePoint mvcc.Revision
	// Pending is the memory of the changes on their way to the regions.
	Pending int64
	// Dispensable says that the node lacks room, and that each of its groups has a quorum with room without it.
	Dispensable bool
	// Unheeded says that the driver is of format 1, and does nothing about a shortage.
	Unheeded bool
}

// noOutlook is that of a node which has had no notice.
var noOutlook = Outlook{Pending: math.MaxInt64}

// Share is what a node would hold once it had caught up. It is measured only while the node lacks room.
type Share struct {
	Known       bool
	Bytes, Keys int64
}

func (nt notice) encode() (w wire.Writer) {
	o := nt.outlook
	w.Uint(uint64(nt.term))
	w.Uint(uint64(nt.format))
	w.Bool(nt.spare)
	w.Bool(o.Known)
	w.Int(o.Bytes)
	w.Int(o.Keys)
	o.Compacted.Encode(&w)
	o.SafePoint.Encode(&w)
	w.Int(o.Pending)
	w.Bool(o.Dispensable)
	return w
}

// decodeNotice ignores further fields, so that a later format can add some.
func decodeNotice(payload []byte) (notice, bool) {
	r := wire.NewReader(payload)
	nt := notice{term: raftimpl.Term(r.Uint()), format: wire.Format(r.Uint()), spare: r.Bool()}
	nt.outlook = Outlook{
		Share: Share{r.Bool(), r.Int(), r.Int()}, Compacted: mvcc.DecodeRevision(r), SafePoint: mvcc.DecodeRevision(r), Pending: r.Int(), Dispensable: r.Bool(),
	}
	return nt, !r.Failed()
}

func (d *Driver) notify(n *nodeRecord) {
	ledger, watermark := d.journal.Ledger()
	outlook := Outlook{Share: n.share, Compacted: watermark.Compacted, SafePoint: watermark.SafePoint, Pending: ledger.Tail.Memory(), Dispensable: n.dispensable}
	d.env.Network.Send(n.ID, channel.Notice, notice{d.term, d.journal.Format(), n.spare, outlook}.encode())
}

// measureShares trusts a region's size only if it has a leader, since another replica may be as far behind as the node.
func (p *planner) measureShares(tiled bool) {
	for _, n := range p.census.nodes {
		if n.share = (Share{}); n.space == raftimpl.SpaceAmple || !tiled {
			continue
		}
		n.share.Known = true
		for _, s := range p.regions {
			if s.isOn(n.ID) {
				n.share = Share{n.share.Known && s.leader != 0, n.share.Bytes + s.bytes, n.share.Keys + s.keys}
			}
		}
	}
}

func (n *Node) handleNotice(from raftimpl.NodeID, payload []byte) {
	if nt, ok := decodeNotice(payload); ok && nt.term >= n.reporter.term {
		n.followFormat(from, nt.format)
		n.shortage.takeNotice(nt)
	}
}
