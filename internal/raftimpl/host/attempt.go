package host

import (
	"errors"
	"io"
	"slices"
)

// attempt streams one snapshot. It repeats a chunk only when the answer to a
// poll says that it is missing: on a slow link, repeating after a timeout would
// only make the link slower.
type attempt struct {
	sender *sender
	id     transferID
	source SnapshotSource
	header []byte

	written uint64   // chunks, by the receiver
	window  []packet // the chunks after those
	heard   int      // the tick of the last answer
	reading bool     // a job is in source.Next
	drained bool
	over    bool
}

func (a *attempt) packet(kind packetKind) packet {
	s := a.sender
	return packet{kind: kind, group: s.group.id.Group, from: s.group.self(), to: s.to, transfer: a.id}
}

func (a *attempt) sent() uint64 { return a.written + uint64(len(a.window)) }

func (a *attempt) open() {
	s, g := a.sender, a.sender.group
	s.stage, s.at = stageOffered, g.progress
	a.source = g.machine.OpenSnapshot()
	if !a.over {
		a.header, a.heard = a.source.Header(), g.host.ticks
		a.ask()
	}
}

func (a *attempt) ask() {
	p := a.packet(packetPoll)
	p.count = a.sent()
	if a.sender.stage == stageOffered {
		p.kind, p.progress, p.data = packetOffer, a.sender.at, a.header
	}
	a.sender.group.host.sendPacket(p)
}

func (a *attempt) tick() {
	h := a.sender.group.host
	switch {
	case h.lostPatience(a.heard):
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
			a.window, a.written = slices.Delete(a.window, 0, int(p.count-a.written)), p.count
		}
		for _, chunk := range a.window {
			if p.first <= chunk.count && chunk.count < p.end {
				h.sendPacket(chunk)
			}
		}
		a.maybeRead()
	}
}

func (a *attempt) maybeRead() {
	if a.reading || a.drained || len(a.window) == chunkWindow {
		return
	}
	g := a.sender.group
	var data []byte
	var err error
	a.reading = true
	g.host.config.Loop.Go(func() { data, err = a.source.Next() }, func() {
		a.reading, a.drained = false, errors.Is(err, io.EOF)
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
			chunk.count, chunk.data = a.sent(), data
			a.window = append(a.window, chunk)
			g.host.sendPacket(chunk)
			a.maybeRead()
		}
	})
}

func (a *attempt) end() {
	h := a.sender.group.host
	a.over, a.window = true, nil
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
