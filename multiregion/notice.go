package multiregion

import (
	"github.com/hmetcd/hmetcd/raftimpl"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

// notice is what the driver tells a node about the cluster, along with each
// poll. It has a channel of its own, which a node of format 1 ignores.
type notice struct {
	term   raftimpl.Term
	format wire.Format
}

func (nt notice) encode() (w wire.Writer) {
	w.Uint(uint64(nt.term))
	w.Uint(uint64(nt.format))
	return w
}

// decodeNotice ignores further fields, so that a later format can add some.
func decodeNotice(payload []byte) (notice, bool) {
	r := wire.NewReader(payload)
	return notice{raftimpl.Term(r.Uint()), wire.Format(r.Uint())}, !r.Failed()
}

func (d *Driver) notify(n *nodeRecord) {
	d.env.Network.Send(n.ID, channelNotice, notice{d.term, d.journal.Format()}.encode())
}

func (n *Node) handleNotice(from raftimpl.NodeID, payload []byte) {
	if nt, ok := decodeNotice(payload); ok && nt.term >= n.reporter.term {
		n.followFormat(from, nt.format)
	}
}
