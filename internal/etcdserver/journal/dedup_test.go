package journal

import (
	"math/rand/v2"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestARequestIsNewUntilDecidedOrGivenUpOrItsSenderRestarts(t *testing.T) {
	r, table := rand.New(rand.NewPCG(1, 0)), newDedupTable()
	boots, oldestPending := map[raftimpl.NodeID]Boot{}, map[Sender]Sequence{}
	decided := map[RequestID]mvcc.Revision{}
	for step := range mvcc.Revision(20_000) {
		sender := Sender{Member: raftimpl.NodeID(1 + r.IntN(2))}
		sender.Boot = max(1, boots[sender.Member])
		if r.IntN(100) == 0 {
			sender.Boot += Boot(r.IntN(3)) - 1
		}
		id := RequestID{sender, max(10, oldestPending[sender]) + Sequence(r.IntN(30)) - 9}
		first, wasDecided := decided[id]
		awaited := sender.Boot >= boots[sender.Member] && id.Sequence >= oldestPending[sender]
		if got := table.IsNew(id); got != (awaited && !wasDecided) {
			t.Fatalf("step %d: IsNew(%v) = %v", step, id, got)
		}
		if o, found := table.Outcome(id); found != (awaited && wasDecided) || found && o.Revision != first {
			t.Fatalf("step %d: Outcome(%v) = %v, %v", step, id, o, found)
		}
		if table.IsNew(id) {
			// Requests overtake each other, so their OldestPending may be out of date.
			upTo := id.Sequence - Sequence(r.Uint64N(uint64(min(id.Sequence, 60))))
			table.add(id, upTo, Outcome{Revision: step})
			decided[id], boots[sender.Member], oldestPending[sender] = step, sender.Boot, max(oldestPending[sender], upTo)
		}
	}
}
