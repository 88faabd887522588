package node

import (
	"log/slog"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
)

// heldWrites is a request.Forwarder that leaves it to the test to end each write.
type heldWrites struct {
	request.Forwarder
	writes []*forwarder.Write
}

func (h *heldWrites) Submit(w *forwarder.Write) { h.writes = append(h.writes, w) }

func TestAJoinerIsReadyOnceItIsPublishedAndHasItsReplicas(t *testing.T) {
	sim, held := simloop.New(nil), &heldWrites{}
	view := &journal.View{Summary: journal.Summary{Members: []journal.Member{{ID: 1, Stage: multiregion.Joining}}}}
	catchUps, ready := 0, false
	j := &joiner{
		self: 1, loop: sim.NewLoop(), log: slog.New(slog.DiscardHandler), view: func() *journal.View { return view }, forwarder: held, logins: &logins{},
		catchUp: func() func() {
			catchUps++
			return func() { catchUps-- }
		},
	}
	j.publish(&pb.Member{}, func() { ready = true })
	held.writes[0].Done(journal.Outcome{Err: request.ErrTimeout}, nil)
	sim.Run(time.Second)
	expect.Equal(t, "attempts", len(held.writes), 2)
	expect.Equal(t, "reasons not to pause", catchUps, 1)
	expect.Equal(t, "caught up after a timeout", j.logins.caughtUp, false)

	held.writes[1].Done(journal.Outcome{}, view)
	sim.Run(time.Second)
	expect.Equal(t, "reasons not to pause once it is published", catchUps, 0)
	expect.Equal(t, "caught up", j.logins.caughtUp, true)
	expect.Equal(t, "ready without its replicas", ready, false)

	view.Members[0].Stage = multiregion.Settled
	sim.Run(time.Second)
	expect.Equal(t, "ready", ready, true)
}
