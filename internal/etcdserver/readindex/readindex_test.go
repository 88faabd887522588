package readindex

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
)

const timeout = 7 * time.Second

// rig is a Batcher whose leader answers only when the test says so.
type rig struct {
	*Batcher
	sim *simloop.Simulator
	// asked are the requests that the leader has yet to answer.
	asked []func(raftimpl.Index)
}

func newRig() *rig {
	r := &rig{sim: simloop.New(nil)}
	r.Batcher = New(r.sim.NewLoop(), func(confirmed func(raftimpl.Index)) { r.asked = append(r.asked, confirmed) }, timeout)
	return r
}

// read joins a round, and lets the loop run the steps that this has posted.
func (r *rig) read() *Round {
	round := r.Join()
	r.sim.Run(0)
	return round
}

func (r *rig) confirm(index raftimpl.Index) {
	confirmed := r.asked[0]
	r.asked = r.asked[1:]
	confirmed(index)
}

const (
	waiting   = "waiting"
	succeeded = "succeeded"
	timedOut  = "timed out"
)

func stateOf(r *Round) string {
	select {
	case <-r.Done():
	default:
		return waiting
	}
	if r.TimedOut() {
		return timedOut
	}
	return succeeded
}

func TestReadsThatArriveDuringARoundShareTheNext(t *testing.T) {
	r := newRig()
	r.Applied(5, false)
	first, second, third := r.read(), r.read(), r.read()
	expect.Equal(t, "the later reads share a round", second == third, true)
	expect.Equal(t, "requests under way", len(r.asked), 1)

	r.confirm(5)
	expect.Equal(t, "the first read", stateOf(first), succeeded)
	expect.Equal(t, "a later read", stateOf(second), waiting)
	r.confirm(5)
	expect.Equal(t, "a later read, after its own round", stateOf(second), succeeded)
	expect.Equal(t, "requests with no read waiting", len(r.asked), 0)
}

func TestARoundEndsOnceItsIndexIsApplied(t *testing.T) {
	r := newRig()
	first, second := r.read(), r.read()
	r.confirm(5)
	r.confirm(8)
	for _, step := range []struct {
		applied       raftimpl.Index
		first, second string
	}{{4, waiting, waiting}, {5, succeeded, waiting}, {7, succeeded, waiting}, {9, succeeded, succeeded}} {
		r.Applied(step.applied, false)
		expect.Equal(t, "the round at index 5", stateOf(first), step.first)
		expect.Equal(t, "the round at index 8", stateOf(second), step.second)
		expect.Equal(t, "Waiting", r.Waiting(), step.second == waiting)
	}
}

func TestOverdueRoundsTimeOutAndALateAnswerServesNoNewRead(t *testing.T) {
	r := newRig()
	r.Applied(5, false)
	asking, queued := r.read(), r.read()
	r.sim.Run(timeout)
	expect.Equal(t, "a round at its timeout", stateOf(asking), waiting)
	r.sim.Run(expiryTick)
	expect.Equal(t, "the round that asked", stateOf(asking), timedOut)
	expect.Equal(t, "the round that never had its turn", stateOf(queued), timedOut)
	expect.Equal(t, "Waiting", r.Waiting(), false)

	fresh := r.read()
	r.confirm(5)
	expect.Equal(t, "a new read after the old request's answer", stateOf(fresh), waiting)
	r.confirm(5)
	expect.Equal(t, "a new read after its own answer", stateOf(fresh), succeeded)
}

func TestAMemberThatLeadsAloneNeedsNoRound(t *testing.T) {
	r := newRig()
	r.Applied(5, true)
	expect.Equal(t, "the round of a lone leader", r.read(), nil)
	r.Applied(6, false)
	expect.Equal(t, "the round once there is a second member", stateOf(r.read()), waiting)
}

// The leader answers with its commit index at the moment of the request, which is the oldest that Raft allows.
func TestNoReadMissesAnEarlierCommit(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		sim := simloop.New(random)
		committed, applied, underWay := raftimpl.Index(1), raftimpl.Index(0), 0
		b := New(sim.NewLoop(), func(confirmed func(raftimpl.Index)) {
			underWay++
			expect.Equal(t, "requests under way", underWay, 1)
			index := committed
			sim.After(time.Duration(random.IntN(20))*time.Millisecond, func() {
				underWay--
				confirmed(index)
			})
		}, timeout)

		// needs has the commit index at the arrival of each round's latest read.
		needs := map[*Round]raftimpl.Index{}
		for range 200 {
			switch random.IntN(4) {
			case 0:
				committed++
			case 1:
				applied += raftimpl.Index(random.IntN(int(committed-applied) + 1))
				b.Applied(applied, false)
			case 2:
				needs[b.Join()] = committed
			default:
				sim.Run(time.Duration(random.IntN(10)) * time.Millisecond)
			}
			for round, need := range needs {
				if stateOf(round) != waiting && applied < need {
					t.Fatalf("seed %d: a read that arrived after commit %d was let in at %d", seed, need, applied)
				}
			}
		}
		b.Applied(committed, false)
		sim.Run(time.Second)
		for round := range needs {
			expect.Equal(t, fmt.Sprint("a read of seed ", seed), stateOf(round), succeeded)
		}
	}
}
