package host

import (
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/trace"
)

type receiveStage byte

const (
	stageWaiting receiveStage = iota
	stageWriting
	stageWritten // it waits for the machine to be idle
	stagePreparing
	stageCommitting // there is no way back
)

// receivers shares the node's slots for incoming snapshots.
type receivers struct {
	host    *Host
	waiting []*receiver
	active  []*receiver // each holds a slot until its sink has ended
}

// receiver takes one snapshot.
type receiver struct {
	group *Group
	offer packet
	stage receiveStage
	sink  SnapshotSink
	heard int // the tick of the sender's last packet, or of the last Write once all are done

	written uint64
	window  [chunkWindow]*packet // chunk n is at n % chunkWindow until it is written
	writing bool                 // a job is in sink.Write
	over    bool

	// The job of Commit sets these, so that Close sees them even if its step was dropped.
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
		if r.stage < stagePreparing && (orphaned || rs.host.lostPatience(r.heard)) {
			r.abort()
		}
	}
}

// close leaves alone a sink whose Commit failed: what it staged may be the
// state that a restart finds.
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

// acknowledge also asks for the first gap among the sent chunks, and what follows it.
func (r *receiver) acknowledge(sent uint64) {
	p := r.offer.reply(packetAck)
	p.count, p.first, p.end = r.written, r.written, sent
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
		g.touch()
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

// abort does nothing once Commit has begun. It may run within a method of
// Group, so the sink hears of it in a later step.
func (r *receiver) abort() {
	if r.over || r.stage == stageCommitting {
		return
	}
	g, h := r.group, r.group.host
	r.over = true
	h.sendPacket(r.offer.reply(packetRefuse))
	if r.stage == stageWaiting {
		h.receivers.waiting, g.receiver = without(h.receivers.waiting, r), nil
	} else if !r.writing {
		h.config.Loop.Post(r.release)
	}
}

// release ends the sink. Only then may the group apply again, or take another snapshot.
func (r *receiver) release() {
	g, rs := r.group, &r.group.host.receivers
	rs.active, g.receiver = without(rs.active, r), nil
	switch {
	case r.committed:
		r.sink.Install()
	case r.sink != nil:
		r.sink.Abort()
	}
	g.touch()
	rs.admit()
}
