package host

import (
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/trace"
)

// receiveStage is how far an incoming snapshot has come. The stages follow each other in this order.
type receiveStage byte

const (
	stageWaiting    receiveStage = iota // the offer waits for a slot
	stageWriting                        // chunks arrive, and go to the sink
	stageWritten                        // all chunks are written, and the machine may still be applying
	stagePreparing                      // the sink's Prepare has been called, and applying has stopped
	stageCommitting                     // the sink's Commit has begun, and the transfer can no longer be aborted
)

// receivers limits the snapshots that a node receives at once, and queues the other offers.
type receivers struct {
	host    *Host
	waiting []*receiver
	active  []*receiver // each holds a slot until its sink has ended
}

// receiver takes one incoming snapshot, from its offer until its sink is installed or aborted.
type receiver struct {
	group *Group
	offer packet
	stage receiveStage
	sink  SnapshotSink
	heard int // the tick of the sender's last packet, or of the last Write once all are done

	// written counts the chunks that the sink has taken.
	written uint64
	window  [chunkWindow]*packet // chunk n is at n % chunkWindow until it is written
	writing bool                 // a job is in sink.Write
	// over says that the transfer has ended. It keeps its slot until release has ended the sink.
	over bool

	// committed and commitErr are the outcome of the sink's Commit. The job sets them itself, so
	// that Close sees them even if the loop stopped before the job's last step.
	committed bool
	commitErr error
}

func (rs *receivers) handle(g *Group, p *packet) {
	switch {
	case g != nil && g.receiver != nil && g.receiver.offer.transfer == p.transfer:
		g.receiver.handle(p)
	case g != nil && p.kind == packetOffer:
		rs.consider(g, p)
	case p.kind != packetCancel:
		rs.host.sendPacket(p.reply(packetRefuse))
	}
}

// consider queues a new offer, or refuses it. A group that never sleeps goes to the front of the queue.
func (rs *receivers) consider(g *Group, offer *packet) {
	if old := g.receiver; old != nil && old.stage < stagePreparing && offer.transfer.after(old.offer.transfer) {
		old.abort()
	}
	if g.receiver != nil {
		// The sender repeats its offer until the earlier transfer is out of the way.
		return
	}
	if offer.transfer.term < g.replica.Term() || len(rs.waiting) >= maxWaitingOffers {
		rs.host.sendPacket(offer.reply(packetRefuse))
		return
	}
	r := &receiver{group: g, offer: *offer, heard: rs.host.ticks}
	g.receiver = r
	if g.maySleep {
		rs.waiting = append(rs.waiting, r)
	} else {
		rs.waiting = slices.Insert(rs.waiting, 0, r)
	}
	rs.admit()
}

func (rs *receivers) admit() {
	for len(rs.active) < maxTransfers && len(rs.waiting) > 0 {
		r := rs.waiting[0]
		rs.waiting = slices.Delete(rs.waiting, 0, 1)
		rs.active = append(rs.active, r)
		r.open()
	}
}

func (rs *receivers) tick() {
	for _, r := range slices.Concat(rs.waiting, rs.active) {
		orphaned := r.stage < stageWritten && !rs.host.Alive(r.offer.from.Node)
		if r.stage < stagePreparing && (orphaned || rs.host.transferTimedOut(r.heard)) {
			r.abort()
		}
	}
}

// close ends the sinks when the host closes. It neither installs nor aborts one whose Commit failed,
// since what that has staged may be the state that a restart finds.
func (rs *receivers) close() {
	for _, r := range rs.active {
		switch {
		case r.committed:
			r.sink.Install()
		case r.sink != nil && r.commitErr == nil:
			r.sink.Abort()
		}
	}
	rs.active = nil
}

func (r *receiver) open() {
	g := r.group
	r.stage = stageWriting
	if !g.replica.WantsSnapshot(r.offer.progress.Position) {
		r.abort()
		return
	}
	sink, err := g.machine.ReceiveSnapshot(r.offer.progress, r.offer.data)
	if err != nil {
		g.host.config.Logger.Debug("refused a snapshot for now", "group", g.id.Group, "reason", err)
		g.host.config.Trace.Emit(trace.Event{Kind: trace.SnapshotRefused, Region: uint64(g.id.Group)})
		r.abort()
		return
	}
	r.sink = sink
	if !r.over {
		r.acknowledge(0)
	}
}

func (r *receiver) handle(p *packet) {
	h := r.group.host
	if r.stage < stageWritten {
		r.heard = h.ticks
	}
	switch {
	case r.over:
	case p.kind == packetCancel:
		if r.stage < stagePreparing {
			r.abort()
		}
	case r.stage == stageWaiting:
		h.sendPacket(r.offer.reply(packetWait))
	case p.kind == packetOffer, p.kind == packetPoll:
		r.acknowledge(p.count)
	case r.stage == stageWriting && r.written <= p.count && p.count < r.written+chunkWindow:
		r.window[p.count%chunkWindow] = p
		r.maybeWrite()
	}
}

// acknowledge tells the sender how many chunks are written. If sent is the count from a poll, it
// also asks again for the chunks from the first missing one up to that count.
func (r *receiver) acknowledge(sent uint64) {
	p := r.offer.reply(packetAck)
	p.count = r.written
	p.first = r.written
	p.end = sent
	for p.first < r.written+chunkWindow && r.window[p.first%chunkWindow] != nil {
		p.first++
	}
	r.group.host.sendPacket(p)
}

func (r *receiver) maybeWrite() {
	g, chunk := r.group, r.window[r.written%chunkWindow]
	if r.writing || chunk == nil {
		return
	}
	if chunk.kind == packetEnd {
		r.stage = stageWritten
		g.markChanged()
		return
	}
	var err error
	r.writing = true
	g.host.config.Loop.Go(func() { err = r.sink.Write(chunk.data) }, func() {
		r.writing = false
		switch {
		case r.over:
			r.release()
		case err != nil:
			g.host.config.Logger.Warn("staging a snapshot failed; the leader will send another", "group", g.id.Group, "error", err)
			r.abort()
		default:
			r.window[r.written%chunkWindow] = nil
			r.written++
			r.acknowledge(0)
			r.maybeWrite()
		}
	})
}

// serveReceiver starts to install a snapshot that is completely written, once the machine is idle.
func (g *Group) serveReceiver() {
	r := g.receiver
	if r == nil || r.over || r.stage != stageWritten || g.machineBusy() {
		return
	}
	if !g.replica.WantsSnapshot(r.offer.progress.Position) {
		r.abort()
		return
	}
	r.stage = stagePreparing
	r.sink.Prepare(func(ready bool) {
		if !ready {
			r.abort()
		} else if !r.over {
			r.commit()
		}
	})
}

func (r *receiver) commit() {
	g, h := r.group, r.group.host
	r.stage = stageCommitting
	h.config.Loop.Go(func() {
		r.commitErr = r.sink.Commit()
		r.committed = r.commitErr == nil
	}, func() {
		if r.commitErr != nil {
			h.config.Fail(fmt.Errorf("installing a snapshot of group %d: %w", g.id.Group, r.commitErr))
			return
		}
		r.over = true
		if !g.stopped {
			g.restore(r.offer.progress)
			h.sendPacket(r.offer.reply(packetDone))
		}
		r.release()
	})
}

// abort ends the transfer, unless Commit has begun. It may be called from a method of Group, which
// must not call the machine, so the sink is aborted in a later step.
func (r *receiver) abort() {
	if r.over || r.stage == stageCommitting {
		return
	}
	g, h := r.group, r.group.host
	r.over = true
	h.sendPacket(r.offer.reply(packetRefuse))
	if r.stage == stageWaiting {
		h.receivers.waiting = without(h.receivers.waiting, r)
		g.receiver = nil
	} else if !r.writing {
		h.config.Loop.Post(r.release)
	}
}

// release installs or aborts the sink, and frees the slot. Only then may the group apply again, or
// take another snapshot.
func (r *receiver) release() {
	g, rs := r.group, &r.group.host.receivers
	rs.active = without(rs.active, r)
	g.receiver = nil
	switch {
	case r.committed:
		r.sink.Install()
	case r.sink != nil:
		r.sink.Abort()
	}
	g.markChanged()
	rs.admit()
}
