package placement

import (
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// maxOrders bounds one poll. An order that does not fit is dropped, and a later plan or clean-up gives it again.
	maxOrders = 4096
	// maxDescriptorsPerUpdate bounds one update of the directory.
	maxDescriptorsPerUpdate = 256
)

// poller is the driver's side of the conversation with the nodes. It sends them
// polls, orders and notices, keeps what they reply in a plan.Cluster, and logs the
// descriptors that are news to the directory.
type poller struct {
	config  *Config
	term    raftimpl.Term
	log     LedgerLog
	members func() []multiregion.Member
	format  func() wire.Format
	// noteChange tells the driver that a new plan may be called for.
	noteChange func()

	cluster plan.Cluster
	// links has an entry for each node of cluster.
	links map[raftimpl.NodeID]*link
	// lastNews is when a reply last had any report in it.
	lastNews time.Time
}

// link is the state of the conversation with one node, which no plan depends on.
type link struct {
	// lastReply is the Sequence of the last reply that was taken.
	lastReply uint64
	lastPoll  time.Time
	// orders go with the next poll.
	orders []multiregion.Order
	// readableFormat is the latest format that the node can read, or zero until it has said.
	readableFormat wire.Format

	// These go into the node's notices.
	mayPause, dispensable bool
	share                 multiregion.Share
}

// refresh brings the cluster up to date with the journal's members and stores, and with their heartbeats.
func (p *poller) refresh() {
	now, heartbeats := p.config.Loop.Now(), p.config.Heartbeats
	var nodes []*plan.Node
	links := map[raftimpl.NodeID]*link{}
	changed := false
	add := func(address multiregion.Address, stage ledger.StoreStage, isStore, learner bool) {
		n, l := p.cluster.Node(address.ID), p.links[address.ID]
		if n == nil {
			n, l = &plan.Node{LastLive: now}, &link{}
			changed = true
		}
		responsive := n.Reports != nil && heartbeats.Alive(address.ID)
		space := heartbeats.Space(address.ID)
		changed = changed || responsive != n.Responsive || space != n.Space || stage != n.Stage || learner != n.Learner
		n.Address, n.Stage, n.IsStore, n.Learner = address, stage, isStore, learner
		n.Responsive, n.Space = responsive, space
		n.Live = responsive && !space.IsPaused()
		if n.Live {
			n.LastLive = now
		}
		nodes = append(nodes, n)
		links[n.ID] = l
	}
	for _, m := range p.members() {
		add(m.Address, asStoreStage(m.Stage), false, m.Learner)
	}
	for _, s := range currentLedger(p.log).Stores() {
		add(s.Address, s.Stage, true, false)
	}
	if changed || len(nodes) != len(p.links) {
		p.noteChange()
	}
	p.cluster, p.links = plan.NewCluster(nodes), links
}

// asStoreStage lets plans treat members and stores alike.
func asStoreStage(s multiregion.Stage) ledger.StoreStage {
	switch s {
	case multiregion.Added:
		return ledger.StoreAdded
	case multiregion.Leaving:
		return ledger.StoreDraining
	default:
		return ledger.StoreStarted
	}
}

// order queues an order for a node's next poll.
func (p *poller) order(node raftimpl.NodeID, o multiregion.Order) {
	if l := p.links[node]; len(l.orders) < maxOrders {
		l.orders = append(l.orders, o)
	}
}

func (p *poller) setShares(shares map[raftimpl.NodeID]multiregion.Share) {
	for id, l := range p.links {
		l.share = shares[id]
	}
}

// setSpaceVerdict changes what a node's notices say about its shortage, and tells it at once if that is new.
func (p *poller) setSpaceVerdict(node raftimpl.NodeID, mayPause, dispensable bool) {
	if l := p.links[node]; mayPause != l.mayPause || dispensable != l.dispensable {
		l.mayPause, l.dispensable = mayPause, dispensable
		p.sendNotice(node)
	}
}

// poll polls each node whose turn it is. busy says that operations or writes are under way.
func (p *poller) poll(now time.Time, busy bool) {
	addresses := p.addresses()
	for _, n := range p.cluster.Nodes() {
		l := p.links[n.ID]
		var interval time.Duration
		switch {
		case n.AwaitingReply:
			// A poll that crossed the reply would make the node send all its reports again.
			interval = p.config.ElectionTimeout
		case !busy && len(l.orders) == 0 && now.Sub(p.lastNews) > multiregion.IdlePollInterval:
			interval = multiregion.IdlePollInterval
		}
		if now.Sub(l.lastPoll) < interval {
			continue
		}
		p.sendNotice(n.ID)
		poll := multiregion.Poll{Term: p.term, LastReply: l.lastReply, Nodes: addresses, Orders: l.orders}
		p.config.Network.Send(n.ID, channel.Poll, poll.Encode())
		n.AwaitingReply = true
		l.lastPoll = now
		l.orders = nil
	}
}

// dismiss sends a store that has been removed a last poll. It is not listed in that, which tells it to stop.
func (p *poller) dismiss(store raftimpl.NodeID) {
	p.config.Network.Send(store, channel.Poll, multiregion.Poll{Term: p.term, Nodes: p.addresses()}.Encode())
}

func (p *poller) addresses() []multiregion.Address {
	all := make([]multiregion.Address, len(p.cluster.Nodes()))
	for i, n := range p.cluster.Nodes() {
		all[i] = n.Address
	}
	return all
}

func (p *poller) sendNotice(node raftimpl.NodeID) {
	current, journal := p.log.Ledger()
	l := p.links[node]
	notice := multiregion.Notice{Term: p.term, Format: p.format(), MayPause: l.mayPause, Outlook: multiregion.Outlook{
		Share: l.share, Compacted: journal.Compacted, SafePoint: journal.SafePoint, Pending: current.Tail.Memory(), Dispensable: l.dispensable,
	}}
	p.config.Network.Send(node, channel.Notice, notice.Encode())
}

func (p *poller) handleReply(from raftimpl.NodeID, payload []byte) {
	n := p.cluster.Node(from)
	reply, err := multiregion.DecodePollReply(payload)
	if n == nil || err != nil || !p.takeReply(n, reply) {
		return
	}
	if len(reply.Reports) > 0 {
		p.lastNews = p.config.Loop.Now()
		p.noteChange()
	}
	if n.IsStore && n.Stage == ledger.StoreAdded {
		p.log.Log(ledger.AdvanceStore{ID: n.ID, Stage: ledger.StoreStarted}, nil)
	}

	current := currentLedger(p.log)
	var news []*multiregion.Descriptor
	for _, rp := range reply.Reports {
		if rp.Region == nil {
			continue
		}
		if current.IsNews(rp.Region) {
			news = append(news, rp.Region)
		}
		// A full reply may come from a store that has restarted. It has no journal to show it how far its logs are committed.
		if _, receipt := current.WatermarkAt(rp.Region.Span.Start); reply.Full && receipt.Region == rp.ID && rp.Applied < receipt.Entry.Index {
			p.order(n.ID, multiregion.Order{Kind: multiregion.OrderProveCommit, Region: rp.ID, Serial: rp.Serial, Proof: receipt.Entry})
		}
	}
	for some := range slices.Chunk(news, maxDescriptorsPerUpdate) {
		p.log.Log(ledger.UpdateDirectory(some), p.noteChange)
	}
}

// takeReply records a reply, and reports whether it could. It cannot use a partial
// reply that follows a lost one. The next poll then asks for a full reply.
func (p *poller) takeReply(n *plan.Node, reply multiregion.PollReply) bool {
	l := p.links[n.ID]
	n.AwaitingReply = false
	if reply.Full {
		n.Reports = map[multiregion.RegionID]*multiregion.Report{}
	} else if n.Reports == nil || reply.Sequence != l.lastReply+1 {
		return false
	}
	l.lastReply = reply.Sequence
	n.Condition, n.ShuttingDown = reply.Condition, reply.ShuttingDown
	for _, rp := range reply.Reports {
		if rp.Serial == 0 {
			delete(n.Reports, rp.ID)
		} else {
			n.Reports[rp.ID] = &rp
		}
	}
	return true
}
