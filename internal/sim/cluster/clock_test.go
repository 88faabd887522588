package cluster

import (
	"errors"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
)

const year = 365 * 24 * time.Hour

// setClocks puts every node's wall clock so far ahead of the true time.
func (w *world) setClocks(ahead time.Duration) {
	for _, n := range w.running() {
		w.setClock(n, ahead)
	}
}

func (w *world) setClock(n *simNode, ahead time.Duration) {
	w.clocksWereSet = w.clocksWereSet || ahead != 0
	if n.run != nil {
		n.loop.ClockError = ahead
	}
}

func (w *world) setSomeClock() {
	n := pick(w.rand, w.nodes...)
	w.setClock(n, pick(w.rand, 0, -year, -2*time.Minute, 2*time.Minute, year))
	w.note(n, "clock set")
}

// namedPut has an ID from a clock that is so far ahead.
func (s *script) namedPut(ahead time.Duration) *write {
	req := &write{body: s.somePut(), retry: s.newRetryID()}
	req.retry.Created = req.retry.Created.Add(ahead)
	return req
}

func (s *script) expectRetry(req *write, want error) {
	s.t.Helper()
	err := s.ask(s.leader(), req)
	s.expect(errors.Is(err, want), "a request created at %v ended with %v, want %v", req.retry.Created, err, want)
}

func TestRequestIDsWorkAgainOnceAWrongClockIsPutRight(t *testing.T) {
	for _, step := range []time.Duration{year, 20 * time.Minute, -20 * time.Minute, -year} {
		for name, clientsError := range map[string]time.Duration{"servers": 0, "servers and clients": step} {
			t.Run(name+" "+step.String(), func(t *testing.T) {
				s := newScript(t, 1, func(s *shape) { s.members = 1 })
				applied := []*write{s.namedPut(0)}
				s.expectRetry(applied[0], nil)

				s.setClocks(step)
				s.pass(30 * time.Second)
				s.expectRetry(applied[0], nil)
				for range 18 {
					if req := s.namedPut(clientsError); s.ask(s.leader(), req) == nil {
						applied = append(applied, req)
					}
					s.pass(10 * time.Second)
				}
				s.expect(len(applied) == 19 || clientsError != step, "only %d requests were taken while all clocks agreed", len(applied)-1)

				s.setClocks(0)
				s.expectRetry(s.namedPut(0), nil)
				s.pass(3 * time.Minute)
				s.leader().parts.Journal.Checkpoint(func() {})
				s.pass(flushWait)
				s.nodes[0].restart()
				s.await("a leader", func() bool { return s.leader() != nil })
				left := s.leader().parts.Journal.State().Retries.Len()
				s.expect(left == 0, "%d requests are still remembered", left)
				s.expectRetry(s.namedPut(0), nil)

				// Even at the time of its creation, none can be applied again.
				for _, req := range applied {
					s.setClocks(req.retry.Created.Sub(s.sim.Now()))
					s.expectRetry(req, journal.ErrRetryTooOld)
				}
			})
		}
	}
}

func TestASplitUnderAWrongClockHoldsOffNoMerge(t *testing.T) {
	s := newScript(t, 1, func(s *shape) { s.members = 1 })
	s.setClocks(year)
	s.split(10)
	s.placement.MergeBytes, s.placement.MergeDelay = 1<<20, time.Minute
	s.nodes[0].restart()
	s.awaitNoError(func() error {
		if len(s.regions()) > 1 {
			return errors.New("the regions have not merged")
		}
		return nil
	})
}
