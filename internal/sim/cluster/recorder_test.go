package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/trace"
)

var tracing = os.Getenv("HMETCD_TRACE") != ""

// recorder is what has happened in a world.
type recorder struct {
	// traced counts the events that the nodes have reported, and reached counts what the simulation itself did or saw.
	traced  map[trace.Kind]int
	reached map[string]int
	events  []event
	// ambush, if set, sees each event within the step that reports it.
	ambush func(event)
	// mayBeCorrupt allows alarms, and errors in the log of a node that is not damaged.
	mayBeCorrupt bool
}

// event is a trace.Event and the node that reported it.
type event struct {
	node   *simNode
	kind   trace.Kind
	region multiregion.RegionID
	merge  uint64
}

// trace is a node's trace.Tracer.
func (n *simNode) trace(reported trace.Event) {
	w, e := n.w, event{n, reported.Kind, multiregion.RegionID(reported.Region), reported.Merge}
	w.traced[e.kind]++
	w.events = append(w.events, e)
	w.checkEvent(e)
	if w.ambush != nil {
		w.ambush(e)
	}
}

// note records something that the simulation itself did to a node.
func (w *world) note(n *simNode, what string) {
	w.reached[what]++
	if tracing {
		fmt.Printf("%12v %.4v %s\n", w.sim.Now().Sub(w.began), n.id, what)
	}
}

// tracedOn counts a node's events of one kind in one region.
func (r *recorder) tracedOn(n *simNode, kind trace.Kind, region multiregion.RegionID) (times int) {
	for _, e := range r.events {
		if e.node == n && e.kind == kind && e.region == region {
			times++
		}
	}
	return times
}

// awaitEvent stops right after the next step that reports an event of a kind, on one of the nodes if any are named.
func (w *world) awaitEvent(kind trace.Kind, on ...*simNode) (found event) {
	w.t.Helper()
	next := len(w.events)
	w.await(kind.String(), func() bool {
		for ; next < len(w.events); next++ {
			if found = w.events[next]; found.kind == kind && (on == nil || slices.Contains(on, found.node)) {
				return true
			}
		}
		return false
	})
	return found
}

// logHandler is a node's slog.Handler. An error in the log fails the run, unless the node is damaged.
type logHandler struct{ node *simNode }

func (logHandler) Enabled(_ context.Context, level slog.Level) bool {
	return tracing || level >= slog.LevelError
}
func (h logHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h logHandler) WithGroup(string) slog.Handler      { return h }

func (h logHandler) Handle(_ context.Context, r slog.Record) error {
	n, w := h.node, h.node.w
	attrs := slices.Collect(r.Attrs)
	if tracing {
		fmt.Printf("%12v %.4v %s %v\n", w.sim.Now().Sub(w.began), n.id, r.Message, attrs)
	}
	if r.Level >= slog.LevelError && n.rot == nil && len(n.badValues.Damaged()) == 0 && !w.mayBeCorrupt {
		w.fatalf("node %v logged: %s %v", n.id, r.Message, attrs)
	}
	return nil
}
