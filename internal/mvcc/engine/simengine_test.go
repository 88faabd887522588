package engine_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
)

func TestSimulatedEngineMatchesModel(t *testing.T) {
	expect.EachSeed(t, 3, func(t *testing.T, seed uint64) {
		m, random := simengine.New(1<<20), rand.New(rand.NewPCG(seed, 0))
		crash := func() engine.Engine {
			m.Crash(random)
			return m
		}
		reopen := func() engine.Engine {
			expect.Error(t, m.Close(), nil)
			return crash()
		}
		engine.CheckAgainstModel(t, seed, &engine.Subject{Engine: m, Reopen: reopen, Crash: crash, Compact: func() {}, Collect: func() {}})
	})
}

func TestSimulatedEngineRefusesWhatBadgerDoes(t *testing.T) {
	engine.CheckRefusals(t, simengine.New(1))
}

func TestSimulatedCrashKeepsAPrefix(t *testing.T) {
	run := func() (lengths []int) {
		random := rand.New(rand.NewPCG(1, 0))
		m, n, torn := simengine.New(20_000), 0, 0
		for range 100 {
			first := engine.WriteSequence(t, m, n, 10)
			engine.WriteSequence(t, m, n+10, 10)
			promised := n
			if flushed, _ := m.Flushed(); flushed >= first {
				promised += 10
			}
			m.Crash(random)
			kept := engine.Survivors(t, m)
			if kept < promised {
				t.Fatalf("%d entries survived, after a promise of %d", kept, promised)
			}
			if (kept-n)%10 != 0 {
				torn++
			}
			n, lengths = kept, append(lengths, kept)
		}
		if torn == 0 {
			t.Error("no crash fell inside a Write")
		}
		return lengths
	}
	if first, second := fmt.Sprint(run()), fmt.Sprint(run()); first != second {
		t.Errorf("one seed gave %s and %s", first, second)
	}
}
