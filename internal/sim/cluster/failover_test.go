package cluster

import (
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// The clock here is simulated, so these bounds hold on any machine.
func TestFailoverTimes(t *testing.T) {
	for name, fault := range map[string]struct {
		strike func(*script, *simNode)
		bound  time.Duration
	}{
		"death":     {func(_ *script, n *simNode) { n.crash() }, 5 * simHeartbeat},
		"freeze":    {func(s *script, n *simNode) { n.loop.frozenUntil = s.sim.Now().Add(time.Hour) }, 3 * simElection / 2},
		"partition": {func(s *script, n *simNode) { s.isolate(n) }, 3 * simElection / 2},
		"disk":      {func(_ *script, n *simNode) { n.loop.jobDelay = time.Hour }, 3 * simElection / 2},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(12) {
				s := newScript(t, seed)
				s.pass(s.within(simElection))
				leader, survivor, began := s.leader(), s.bystander(), s.sim.Now()
				fault.strike(s, leader)
				// A lease needs no key to be read, which a stalled disk would hold up.
				survivor.submit(&write{body: &pb.LeaseGrantRequest{ID: 1, TTL: 60}})
				req := survivor.submit(&write{body: mvcc.PutTxn(&pb.PutRequest{Key: simKey(1)})})
				s.await("an answer", func() bool { return req.answered || req.refusal != nil })
				took := s.sim.Now().Sub(began)
				s.expect(req.answered && took <= fault.bound, "seed %d: the write took %v, and ended with %v", seed, took, req.refusal)
			}
		})
	}
}
