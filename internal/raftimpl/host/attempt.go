package host

import (
	"errors"
	"io"
	"slices"
)

// attempt is one try at sending one snapshot. It offers the snapshot, and then streams numbered
// chunks with at most chunkWindow of them unacknowledged.
//
// If it hears nothing, it polls the receiver, and repeats only the chunks that the answer says are
// missing. On a slow link, repeating chunks after a timeout would only make the link slower.
type attempt struct {
	sender *sender
	id     transferID
	source SnapshotSource
	header []byte

	// written is how many chunks the receiver has written.
	written uint64
	// window holds the chunks after those, which have been sent and may have to be sent again.
	window  []packet
	heard   int  // the tick of the last answer
	reading bool // a job is in source.Next
	// drained says that the source has no more chunks.
	drained bool
	// over says that the attempt has ended. It keeps its slot until release has closed the source.
	over bool
}

func (a *attempt) packet(kind packetKind) packet {
	s := a.sender
	return packet{kind: kind, group: s.group.id.Group, from: s.group.self(), to: s.to, transfer: a.id}
}

func (a *attempt) sent() uint64 { return a.written + uint64(len(a.window)) }

func (a *attempt) open() {
	s, g := a.sender, a.sender.group
	s.stage = stageOffered
	s.at = g.progress
	a.source = g.machine.OpenSnapshot()
	if !a.over {
		a.header = a.source.Header()
		a.heard = g.host.ticks
		a.ask()
	}
}

// ask sends the offer or, once that is accepted, a poll.
func (a *attempt) ask() {
	p := a.packet(packetPoll)
	p.count = a.sent()
	if a.sender.stage == stageOffered {
		p.kind = packetOffer
		p.progress = a.sender.at
		p.data = a.header
	}
	a.sender.group.host.sendPacket(p)
}

func (a *attempt) tick() {
	h := a.sender.group.host
	switch {
	case h.transferTimedOut(a.heard):
		a.sender.retry()
	case a.source != nil && h.ticks-a.heard >= heartbeatTicks:
		a.ask()
	}
}

func (a *attempt) handle(p *packet) {
	s, h := a.sender, a.sender.group.host
	a.heard = h.ticks
	switch p.kind {
	case packetRefuse:
		s.retry()
	case packetDone:
		s.finish()
	case packetAck:
		s.stage = stageStreaming
		if a.written < p.count && p.count <= a.sent() {
			a.window = slices.Delete(a.window, 0, int(p.count-a.written))
			a.written = p.count
		}
		for _, chunk := range a.window {
			if p.first <= chunk.count && chunk.count < p.end {
				h.sendPacket(chunk)
			}
		}
		a.maybeRead()
	}
}

// maybeRead reads and sends the next chunk, if the window has room for it.
func (a *attempt) maybeRead() {
	if a.reading || a.drained || len(a.window) == chunkWindow {
		return
	}
	g := a.sender.group
	var data []byte
	var err error
	a.reading = true
	g.host.config.Loop.Go(func() { data, err = a.source.Next() }, func() {
		a.reading = false
		a.drained = errors.Is(err, io.EOF)
		switch {
		case a.over:
			a.release()
		case err != nil && !a.drained:
			g.host.config.Logger.Warn("reading a snapshot failed; trying again", "group", g.id.Group, "error", err)
			a.sender.retry()
		default:
			chunk := a.packet(packetChunk)
			if a.drained {
				chunk.kind = packetEnd
			}
			chunk.count = a.sent()
			chunk.data = data
			a.window = append(a.window, chunk)
			g.host.sendPacket(chunk)
			a.maybeRead()
		}
	})
}

// end stops the attempt. The source is closed in a later step, once no job is reading from it.
func (a *attempt) end() {
	h := a.sender.group.host
	a.over = true
	a.window = nil
	if a.source != nil {
		h.sendPacket(a.packet(packetCancel))
	}
	if !a.reading {
		h.config.Loop.Post(a.release)
	}
}

func (a *attempt) release() {
	ss := &a.sender.group.host.senders
	ss.active = without(ss.active, a)
	if a.source != nil {
		a.source.Close()
	}
	ss.admit()
}
