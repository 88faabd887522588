package journal

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/hmetcd/hmetcd/mvcc"
	"github.com/hmetcd/hmetcd/raftimpl"
)

func TestARequestIsNewUntilDecidedSettledOrOutlivedByABoot(t *testing.T) {
	r, h := rand.New(rand.NewPCG(1, 0)), newHistory()
	boots, settled := map[raftimpl.NodeID]Boot{}, map[Client]Sequence{}
	decided := map[RequestID]mvcc.Revision{}
	for step := range mvcc.Revision(20_000) {
		client := Client{Member: raftimpl.NodeID(1 + r.IntN(2))}
		if client.Boot = max(1, boots[client.Member]); r.IntN(100) == 0 {
			client.Boot += Boot(r.IntN(3)) - 1
		}
		id := RequestID{client, max(10, settled[client]) + Sequence(r.IntN(30)) - 9}
		first, wasDecided := decided[id]
		awaited := client.Boot >= boots[client.Member] && id.Sequence >= settled[client]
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
			decided[id], boots[client.Member], settled[client] = step, client.Boot, max(settled[client], upTo)
		}
	}
}

func TestARepeatGetsItsFirstOutcomeUntilItIsForgotten(t *testing.T) {
	s := NewState()
	for created := range int64(3) {
		s.Apply(&Record{Retry: &Retry{10 + created, Hash{1}, Hash{2}}, Outcome: Outcome{Revision: mvcc.Revision(created)}})
	}
	s.Apply(&Record{Effect: Forget{11}})
	s.Apply(&Record{Effect: Forget{5}})
	for name, c := range map[string]struct {
		id       Retry
		answered bool
		want     Outcome
	}{
		"at the horizon":     {Retry{11, Hash{1}, Hash{2}}, true, Outcome{Revision: 1}},
		"above the horizon":  {Retry{12, Hash{1}, Hash{2}}, true, Outcome{Revision: 2}},
		"forgotten":          {Retry{10, Hash{1}, Hash{2}}, true, Outcome{Err: ErrRetryTooOld}},
		"unseen and old":     {Retry{7, Hash{9}, Hash{2}}, true, Outcome{Err: ErrRetryTooOld}},
		"with another body":  {Retry{12, Hash{1}, Hash{3}}, true, Outcome{Err: ErrRetryDiffers}},
		"new at the horizon": {id: Retry{11, Hash{9}, Hash{2}}},
	} {
		got, answered := s.History.Repeat(&c.id)
		if answered != c.answered || answered && (!errors.Is(got.Err, c.want.Err) || got.Revision != c.want.Revision) {
			t.Errorf("%s: got %+v, %v", name, got, answered)
		}
	}
	if n, oldest := s.History.Retries(); n != 2 || oldest != 11 {
		t.Errorf("%d retries from %d on are left, want 2 from 11", n, oldest)
	}
}
