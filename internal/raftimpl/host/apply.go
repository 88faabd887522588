package host

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// maxCatchUpBytes bounds what a log keeps for followers that lag.
	maxCatchUpBytes = 32 << 20
	// maxPinnedBytes bounds what it keeps for followers that are taking a snapshot.
	maxPinnedBytes = 256 << 20
)

// serve makes the calls that the machine is owed. Any of them may stop the group.
func (g *Group) serve() {
	if !g.replica.Asleep() {
		g.host.awake.add(g)
	}
	for _, step := range [...]func(*Group){
		(*Group).reportStatus,
		(*Group).serveSenders,
		(*Group).serveReceiver,
		(*Group).maybeApply,
		(*Group).finishReads,
		(*Group).trim,
	} {
		if !g.stopped {
			step(g)
		}
	}
}

func (g *Group) reportStatus() {
	if status := g.Status(); status != g.reported {
		g.reported = status
		g.machine.StatusChanged(status)
	}
}

func (g *Group) finishReads() {
	if len(g.reads) == 0 {
		return
	}
	id, index := g.replica.TakeRead()
	for index != 0 && len(g.reads) > 0 && g.reads[0].id <= id {
		done := g.reads[0].done
		g.reads[0] = waitingRead{}
		if g.reads = g.reads[1:]; len(g.reads) == 0 {
			g.reads = nil
		}
		done(index)
	}
}

// machineBusy reports whether the machine's state is changing.
func (g *Group) machineBusy() bool {
	return g.applying.Index != 0 || g.receiver != nil && g.receiver.stage >= stagePreparing
}

func (g *Group) maybeApply() {
	if g.machineBusy() {
		return
	}
	entries := g.replica.Committed()
	if len(entries) == 0 {
		return
	}
	g.applying = entries[len(entries)-1].Position
	if slices.ContainsFunc(entries, func(e raftimpl.Entry) bool { return e.Kind == raftimpl.EntryFragment }) {
		g.applyJoined(entries)
	} else {
		g.machine.Apply(entries)
	}
}

// applyJoined joins fragments in a job, since that may copy a gigabyte.
func (g *Group) applyJoined(entries []raftimpl.Entry) {
	g.host.config.Loop.Go(func() { entries = joinFragments(entries) }, func() {
		if !g.stopped {
			g.machine.Apply(entries)
		}
	})
}

// joinFragments drops the fragments that a new term cut short.
func joinFragments(entries []raftimpl.Entry) (whole []raftimpl.Entry) {
	var pieces [][]byte
	for i, e := range entries {
		if i > 0 && e.Term != entries[i-1].Term {
			pieces = nil
		}
		if e.Kind == raftimpl.EntryFragment {
			pieces = append(pieces, e.Data)
			continue
		}
		if pieces != nil {
			e.Data, pieces = bytes.Join(append(pieces, e.Data), nil), nil
		}
		whole = append(whole, e)
	}
	return whole
}

// Applied ends an Apply. p holds the position of its last entry, and the members after it.
func (g *Group) Applied(p Progress) {
	if g.stopped {
		return
	}
	if g.applying.Index == 0 || p.Position != g.applying {
		panic(fmt.Sprintf("raft: group %d applied through %v, but its batch ends at %v", g.id.Group, p.Position, g.applying))
	}
	g.hearSelf() // a sole voter may be about to get company
	g.progress, g.applying = p, raftimpl.Position{}
	g.replica.Applied(p.Index, p.Members)
	g.touch()
}

// Initialize gives an uninitialised replica its first state, in place of a
// snapshot. It keeps its term, its vote and a log that holds p. It must not be
// called between a sink's Prepare and its Install or Abort.
func (g *Group) Initialize(p Progress) {
	if g.stopped {
		return
	}
	if r := g.receiver; g.progress.Index != 0 || r != nil && !r.over && r.stage >= stagePreparing {
		panic(fmt.Sprintf("raft: group %d is initialised twice", g.id.Group))
	}
	if g.receiver != nil {
		g.receiver.abort()
	}
	g.restore(p)
}

func (g *Group) restore(p Progress) {
	g.progress = p
	g.replica.Restore(p.Position, p.Members)
	g.touch()
}

// Durable says that the machine's state through index survives a power cut, so
// that the log may be cut that far.
func (g *Group) Durable(index raftimpl.Index) {
	if index > g.durable {
		g.durable = index
		g.touch()
	}
}

func (g *Group) trim() {
	r := g.replica
	durable := min(g.durable, g.progress.Index)
	cut := durable - min(durable, raftimpl.Index(g.host.config.CatchUpEntries))
	cut = min(durable, max(cut, r.CutWithin(durable, maxCatchUpBytes), r.Replicated()))
	pinned := cut
	for _, s := range slices.Clone(g.senders) {
		switch needed := max(s.at.Index, r.Match(s.to)); {
		case s.stage == stageCatchingUp && needed >= durable:
			s.end()
		case s.stage >= stageOffered:
			pinned = min(pinned, max(needed, r.CutWithin(durable, maxPinnedBytes)))
		}
	}
	r.Trim(pinned)
}
