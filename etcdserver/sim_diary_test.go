package etcdserver

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/hmetcd/hmetcd/multiregion"
	"github.com/hmetcd/hmetcd/raftimpl"
)

// The product's log messages, which show what a run reached and when to strike.
const (
	logOpened     = "opened a merge"
	logFroze      = "a replica froze for a merge"
	logAccepted   = "a replica accepted a merge"
	logProposed   = "proposed a merge's verdict"
	logCommit     = "the verdict is to commit a merge"
	logAbort      = "the verdict is to abort a merge"
	logWaits      = "a replica waits for a merge's source to catch up"
	logAbsorbed   = "a replica absorbed its neighbour"
	logThawed     = "a replica rolled back a merge"
	logMerged     = "merged two regions"
	logRolledBack = "rolled back a merge"
	logResumed    = "resumed a merge"
	logStartOver  = "a merge's source is gone from this node; its target needs a snapshot"

	logReplicaSplit = "a replica split"
	logSplit        = "split a region"
	logReplicas     = "a replica took a change of replicas"
	logMoved        = "moved a region"
	logRemoved      = "removed a replica"
	logStoreRemoved = "removed a store"

	logRefused         = "refused a snapshot for now"
	logStaged          = "staged a region snapshot"
	logInstalled       = "installed a region snapshot"
	logSwallowed       = "a snapshot swallowed a replica"
	logJournalSnapshot = "installed a journal snapshot"
	logCheckpoint      = "trimmed the journal"
	logDamaged         = "a replica is damaged"
	logDamagedSnapshot = "sending a snapshot from a damaged store"
	logScrubbed        = "checked the store"
	logLeader          = "the journal's leader changed"
)

var tracing = os.Getenv("HMETCD_TRACE") != ""

// diary is what has happened in a world.
type diary struct {
	reached map[string]int
	entries []logEntry
	// ambush, if set, sees each entry within the step that logs it.
	ambush func(logEntry)
	// mayBeCorrupt allows alarms, and errors in the log of a node that is not damaged.
	mayBeCorrupt bool
}

type logEntry struct {
	node    *simNode
	message string
	region  multiregion.RegionID
	merge   string
}

// note records something that the simulation itself did to a node.
func (w *world) note(n *simNode, what string) {
	w.reached[what]++
	if tracing {
		fmt.Printf("%12v %.4v %s\n", w.sim.Now().Sub(w.began), n.id, what)
	}
}

// logged counts a node's entries about a region.
func (d *diary) logged(n *simNode, message string, region multiregion.RegionID) (times int) {
	for _, e := range d.entries {
		if e.node == n && e.message == message && e.region == region {
			times++
		}
	}
	return times
}

// awaitLog stops right after the next step that logs message, on one of the nodes if any are named.
func (w *world) awaitLog(message string, on ...*simNode) (found logEntry) {
	w.t.Helper()
	next := len(w.entries)
	w.await(message, func() bool {
		for ; next < len(w.entries); next++ {
			if found = w.entries[next]; found.message == message && (on == nil || slices.Contains(on, found.node)) {
				return true
			}
		}
		return false
	})
	return found
}

// diarist is a node's slog.Handler.
type diarist struct{ node *simNode }

func (diarist) Enabled(context.Context, slog.Level) bool { return true }
func (d diarist) WithAttrs([]slog.Attr) slog.Handler     { return d }
func (d diarist) WithGroup(string) slog.Handler          { return d }

func (d diarist) Handle(_ context.Context, r slog.Record) error {
	n, w := d.node, d.node.w
	e := logEntry{node: n, message: r.Message}
	var attrs []slog.Attr
	r.Attrs(func(a slog.Attr) bool {
		switch v := a.Value.Any().(type) {
		case multiregion.RegionID:
			if a.Key == "region" || a.Key == "source" {
				e.region = v
			}
		case raftimpl.GroupID:
			e.region = multiregion.RegionID(v)
		}
		if attrs = append(attrs, a); a.Key == "merge" {
			e.merge = a.Value.String()
		}
		return true
	})
	if tracing {
		fmt.Printf("%12v %.4v %s %v\n", w.sim.Now().Sub(w.began), n.id, r.Message, attrs)
	}
	if r.Level >= slog.LevelError && n.rot == nil && !w.mayBeCorrupt {
		w.fatalf("node %v logged: %s %v", n.id, r.Message, attrs)
	}
	w.reached[r.Message]++
	w.entries = append(w.entries, e)
	w.checkEntry(e)
	if w.ambush != nil {
		w.ambush(e)
	}
	return nil
}
