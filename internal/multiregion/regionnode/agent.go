package regionnode

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/pause"
	"github.com/hmetcd/hmetcd/internal/multiregion/replica"
	"github.com/hmetcd/hmetcd/internal/multiregion/scrub"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// agent is the placement driver's counterpart on a node. It passes the driver's
// orders and notices on to the node's parts, and replies with their reports. It lives on the loop.
type agent struct {
	network      peer.Network
	replicas     *replica.Set
	scrubber     *scrub.Scrubber
	pause        *pause.Controller
	fail         func(error)
	nodesChanged func([]multiregion.Address)

	// term is that of the newest driver that has polled, and nodes is what it listed.
	term  raftimpl.Term
	nodes []multiregion.Address
	// sequence is that of the last reply. It starts at random, so that a driver
	// which remembers a reply from before a restart gets a full one.
	sequence     uint64
	shuttingDown bool
	// format is the cluster's, as far as any driver has said.
	format wire.Format
}

func (a *agent) handlePoll(driver raftimpl.NodeID, payload []byte) {
	poll, err := multiregion.DecodePoll(payload)
	if err != nil || poll.Term < a.term {
		return
	}
	a.term = poll.Term
	a.pause.NotePoll()
	sameRoute := func(x, y multiregion.Address) bool { return x.ID == y.ID && slices.Equal(x.PeerURLs, y.PeerURLs) }
	if !slices.EqualFunc(poll.Nodes, a.nodes, sameRoute) {
		a.nodes = poll.Nodes
		a.nodesChanged(poll.Nodes)
	}
	sawLastReply := poll.LastReply == a.sequence
	for _, order := range poll.Orders {
		if sawLastReply || order.Kind.IsSafeWhenLate() {
			a.obey(order)
		}
	}

	a.sequence++
	reply := multiregion.PollReply{
		Sequence:     a.sequence,
		Full:         !sawLastReply,
		ShuttingDown: a.shuttingDown,
		Condition:    a.scrubber.Condition(),
		Reports:      a.replicas.TakeReports(!sawLastReply),
	}
	a.network.Send(driver, channel.Report, reply.Encode())
}

func (a *agent) obey(order multiregion.Order) {
	if order.Kind != multiregion.OrderReseed {
		a.replicas.Obey(order)
	} else if a.scrubber.AcceptReseed() {
		a.fail(multiregion.ErrReseed)
	}
}

// handleNotice has the node speak the cluster's format, and tells the driver if
// the node can read a later one. The rest of a notice is about disk space.
func (a *agent) handleNotice(driver raftimpl.NodeID, payload []byte) {
	notice, ok := multiregion.DecodeNotice(payload)
	if !ok || notice.Term < a.term {
		return
	}
	a.format = max(a.format, notice.Format)
	a.network.SetFormat(notice.Format)
	if notice.Format < wire.LatestFormat {
		var w wire.Writer
		w.Uint(uint64(wire.LatestFormat))
		a.network.Send(driver, channel.Format, w)
	}
	a.pause.TakeNotice(notice)
}
