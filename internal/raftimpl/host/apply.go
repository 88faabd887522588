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
	// maxPinnedBytes bounds what a leader's log keeps for followers that are being sent a snapshot.
	maxPinnedBytes = 256 << 20
)

// serve makes all the calls to the machine that the replica's changes have made due, and then cuts
// the log. Any of those calls may stop the group.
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
		(*Group).cutLog,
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
		g.reads = g.reads[1:]
		if len(g.reads) == 0 {
			g.reads = nil
		}
		done(index)
	}
}

// machineBusy reports whether the machine is applying a batch or installing a snapshot.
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

// applyJoined joins the fragments of large proposals and then calls Apply. It joins them in a job,
// since that may copy a gigabyte.
func (g *Group) applyJoined(entries []raftimpl.Entry) {
	g.host.config.Loop.Go(func() { entries = joinFragments(entries) }, func() {
		if !g.stopped {
			g.machine.Apply(entries)
		}
	})
}

// joinFragments turns the fragments of each proposal into one entry. If a new term begins before a
// proposal's last fragment, the rest never comes, and its fragments are dropped.
func joinFragments(entries []raftimpl.Entry) (whole []raftimpl.Entry) {
	var fragments [][]byte
	for i, e := range entries {
		if i > 0 && e.Term != entries[i-1].Term {
			fragments = nil
		}
		if e.Kind == raftimpl.EntryFragment {
			fragments = append(fragments, e.Data)
			continue
		}
		if fragments != nil {
			e.Data = bytes.Join(append(fragments, e.Data), nil)
			fragments = nil
		}
		whole = append(whole, e)
	}
	return whole
}

// Applied tells the group that the machine has finished an Apply. p holds the position of the
// batch's last entry, and the members after it.
func (g *Group) Applied(p Progress) {
	if g.stopped {
		return
	}
	if g.applying.Index == 0 || p.Position != g.applying {
		panic(fmt.Sprintf("raft: group %d applied through %v, but its batch ends at %v", g.id.Group, p.Position, g.applying))
	}
	// This batch may add a second voter, after which the contact no longer refreshes itself.
	g.refreshSoleVoterContact()
	g.progress = p
	g.applying = raftimpl.Position{}
	g.replica.Applied(p.Index, p.Members)
	g.markChanged()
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
	g.markChanged()
}

// Durable says that the machine's state through index survives a power cut, so
// that the log may be cut that far.
func (g *Group) Durable(index raftimpl.Index) {
	if index > g.durable {
		g.durable = index
		g.markChanged()
	}
}

// cutLog drops the entries that nobody here or elsewhere is likely to need. It never cuts beyond the
// machine's durable state. Before that point it keeps CatchUpEntries for followers that lag, unless
// Replicated says that none does. It also keeps whatever follows a snapshot that is being sent. Both
// have a bound in bytes.
func (g *Group) cutLog() {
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
	r.CutLog(pinned)
}
