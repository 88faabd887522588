package host

import (
	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// The bounds of snapshot transfers.
const (
	// maxTransfers is how many snapshots a node sends at once, and also how many it receives at once.
	maxTransfers = 4
	// maxWaitingOffers is how many further offers a receiving node keeps in its queue.
	maxWaitingOffers = 256
	// chunkWindow is how many chunks may be sent but not yet written.
	chunkWindow = 4
	// transferSilenceTimeouts is how many election timeouts of silence end a transfer.
	transferSilenceTimeouts = 10
)

// packetKind says what a packet is for. The values are part of the peer protocol. The first five go
// from the sender to the receiver, and the others back. The comment on each names the fields that it
// uses.
type packetKind byte

const (
	// packetOffer proposes the snapshot at progress, with its header in data.
	packetOffer packetKind = iota
	// packetChunk carries in data the chunk numbered count.
	packetChunk
	// packetEnd follows the last chunk, and is numbered like one.
	packetEnd
	// packetPoll asks what became of the first count chunks.
	packetPoll
	// packetCancel says that the sender has given up the transfer.
	packetCancel

	// packetWait says that the offer is queued until the receiver has a free slot.
	packetWait
	// packetAck accepts the offer, says that count chunks are written, and asks
	// for those in [first, end) again.
	packetAck
	// packetRefuse ends the transfer. The sender tries again later.
	packetRefuse
	// packetDone says that the snapshot is installed.
	packetDone
)

// transferID orders the transfers to one replica, so that a later one can replace an earlier. A term
// has only one leader, and a restart ends its leadership, so within a term the attempts' numbers
// only rise.
type transferID struct {
	term    raftimpl.Term
	attempt uint64
}

func (id transferID) after(other transferID) bool {
	return id.term > other.term || id.term == other.term && id.attempt > other.attempt
}

// packet is one message of a snapshot transfer, on channel.Snapshot.
type packet struct {
	kind     packetKind
	group    raftimpl.GroupID
	from, to raftimpl.ReplicaID
	transfer transferID

	count, first, end uint64
	progress          Progress
	data              []byte
}

// reply returns a packet of the same transfer in the other direction.
func (p *packet) reply(kind packetKind) packet {
	return packet{kind: kind, group: p.group, from: p.to, to: p.from, transfer: p.transfer}
}

func (p *packet) encode() []byte {
	w := make(wire.Writer, 0, 128+len(p.data))
	w.Byte(byte(p.kind))
	w.Uint(uint64(p.group))
	p.from.Encode(&w)
	p.to.Encode(&w)
	for _, v := range [...]uint64{uint64(p.transfer.term), p.transfer.attempt, p.count, p.first, p.end} {
		w.Uint(v)
	}
	position, members := p.progress.Position, p.progress.Members
	position.Encode(&w)
	members.Encode(&w)
	w.Bytes(p.data)
	return w
}

func decodePacket(payload []byte) (packet, error) {
	r := wire.NewReader(payload)
	p := packet{
		kind:     packetKind(r.Byte()),
		group:    raftimpl.GroupID(r.Uint()),
		from:     raftimpl.DecodeReplicaID(r),
		to:       raftimpl.DecodeReplicaID(r),
		transfer: transferID{raftimpl.Term(r.Uint()), r.Uint()},
		count:    r.Uint(),
		first:    r.Uint(),
		end:      r.Uint(),
		progress: Progress{raftimpl.DecodePosition(r), raftimpl.DecodeMembership(r)},
		data:     r.Bytes(),
	}
	if p.kind > packetDone {
		r.Fail()
	}
	return p, r.Finish()
}

func (h *Host) sendPacket(p packet) {
	if !h.drops(p.group, p.to.Node) {
		h.config.Network.Send(p.to.Node, channel.Snapshot, p.encode())
	}
}

func (h *Host) receivePacket(from raftimpl.NodeID, payload []byte) {
	p, err := decodePacket(payload)
	if err != nil || p.from.Node != from || p.to.Node != h.config.Self {
		h.reportMalformed(from)
		return
	}
	h.nodes.heardFrom(from, 0)
	g := h.running(wal.LogID{Group: p.group, Serial: p.to.Serial})
	if p.kind < packetWait {
		h.receivers.handle(g, &p)
	} else {
		h.senders.handle(g, &p)
	}
}

// transferTimedOut reports whether a transfer whose other side was last heard at the tick since
// should be given up.
func (h *Host) transferTimedOut(since int) bool {
	return h.ticks-since > transferSilenceTimeouts*h.core.ElectionTicks
}
