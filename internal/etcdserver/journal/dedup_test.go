package journal

import (
	"math/rand/v2"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestARequestIsNewUntilDecidedSettledOrOutlivedByABoot(t *testing.T) {
	r, h := rand.New(rand.NewPCG(1, 0)), newDedupTable()
	boots, oldestPending := map[raftimpl.NodeID]Boot{}, map[Sender]Sequence{}
	decided := map[RequestID]mvcc.Revision{}
	for step := range mvcc.Revision(20_000) {
		client := Sender{Member: raftimpl.NodeID(1 + r.IntN(2))}
		if client.Boot = max(1, boots[client.Member]); r.IntN(100) == 0 {
			client.Boot += Boot(r.IntN(3)) - 1
		}
		id := RequestID{client, max(10, oldestPending[client]) + Sequence(r.IntN(30)) - 9}
		first, wasDecided := decided[id]
		awaited := client.Boot >= boots[client.Member] && id.Sequence >= oldestPending[client]
		if got := h.IsNew(id); got != (awaited && !wasDecided) {
			t.Fatalf("step %d: IsNew(%v) = %v", step, id, got)
		}
		if o, found := h.Outcome(id); found != (awaited && wasDecided) || found && o.Revision != first {
			t.Fatalf("step %d: Outcome(%v) = %v, %v", step, id, o, found)
		}
		if h.IsNew(id) {
			// Requests overtake each other, so what they say is settled may be old news.
			upTo := id.Sequence - Sequence(r.Uint64N(uint64(min(id.Sequence, 60))))
			h.add(id, upTo, Outcome{Revision: step})
			decided[id], boots[client.Member], oldestPending[client] = step, client.Boot, max(oldestPending[client], upTo)
		}
	}
}
