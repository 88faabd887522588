package chaos

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

// round is the operations between two moments at which no client waited for anything.
type round struct {
	Operations []operation
	// Through is the revision of its last write.
	Through int64
}

// record is all that the clients of a run saw.
type record struct {
	Seed   uint64
	Faults []string
	Rounds []round
	// Histories are the watchers', each from firstWrite on.
	Histories [][]change
	// Leases has the earliest time at which each leased key may go.
	Leases map[string]time.Time
}

func (r *record) checkWatchers(t *testing.T) {
	for _, other := range r.Histories[1:] {
		for i := range min(len(other), len(r.Histories[0])) {
			if a, b := r.Histories[0][i].Events, other[i].Events; !slices.Equal(a, b) {
				t.Fatalf("two watchers differ on revision %d: %v and %v", firstWrite+i, a, b)
			}
		}
	}
}

// checkOperations returns how many writes took effect though their clients got errors.
func (r *record) checkOperations(t *testing.T) (unanswered int) {
	history, written, modelled := r.Histories[0], map[string]int64{}, map[int64]bool{}
	for i, c := range history {
		for _, e := range c.Events {
			if rev := int64(firstWrite + i); strings.HasPrefix(e.Key, modelPrefix) && e.Version > 0 {
				if first, again := written[e.Writer]; again && first != rev {
					t.Fatalf("%s was applied at revision %d and again at %d", e.Writer, first, rev)
				}
				written[e.Writer], modelled[rev] = rev, true
			}
		}
	}
	// A write of unknown outcome belongs to the round in which the history has it, if it does.
	operations := make([][]operation, len(r.Rounds))
	for i, sent := range r.Rounds {
		for _, op := range sent.Operations {
			if !op.Response.Unknown {
				operations[i] = append(operations[i], op)
				continue
			}
			op.Response.Revision = written[op.Request.Name]
			if in := slices.IndexFunc(r.Rounds, func(rd round) bool { return op.Response.Revision <= rd.Through }); in >= 0 && op.Response.Revision > 0 {
				operations[in], unanswered = append(operations[in], op), unanswered+1
			}
		}
	}
	from := state{revision: firstWrite - 1}
	for i, rd := range r.Rounds {
		to := state{rd.Through, from.keys}
		for _, c := range history[from.revision+1-firstWrite : to.revision+1-firstWrite] {
			for _, e := range c.Events {
				if n, ok := keyNumber([]byte(e.Key)); ok {
					to.keys[n] = e.version
				}
			}
		}
		if verdict := linearizes(from, to, operations[i], func(rev int64) bool { return !modelled[rev] }); verdict != porcupine.Ok {
			t.Fatalf("round %d, from revision %d to %d, is not shown to be linearizable: %s", i, from.revision, to.revision, verdict)
		}
		from = to
	}
	return unanswered
}

// checkLeases goes by when each watcher heard of an expiry, which is after it happened.
func (r *record) checkLeases(t *testing.T) (expired int) {
	for _, history := range r.Histories {
		expired = 0
		for _, c := range history {
			for _, e := range c.Events {
				if earliest, leased := r.Leases[e.Key]; leased && e.Version == 0 {
					if expired++; c.Seen.Before(earliest) {
						t.Fatalf("%s expired at least %v early", e.Key, earliest.Sub(c.Seen))
					}
				}
			}
		}
	}
	return expired
}

// checkLock requires the writer of each fenced write to have had the oldest key of the lock.
func (r *record) checkLock(t *testing.T) (holders int) {
	var queue []string
	held := map[string]bool{}
	for i, c := range r.Histories[0] {
		for _, e := range c.Events {
			switch {
			case e.Key == fencedKey:
				if held[e.Writer] = true; len(queue) == 0 || queue[0] != e.Writer {
					t.Fatalf("%s wrote at revision %d, when the lock's queue was %v", e.Writer, firstWrite+i, queue)
				}
			case !strings.HasPrefix(e.Key, lockPrefix):
			case e.Version == 0:
				queue = slices.DeleteFunc(queue, func(key string) bool { return key == e.Key })
			default:
				queue = append(queue, e.Key)
			}
		}
	}
	return len(held)
}
