package valuefile

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/disk/disktest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

// live goes through all that a Set does to a disk, until the first error.
func (m *model) live() error {
	write := func() error { return m.appendSome(8, 700) }
	collect := func(odds float64) func() error {
		return func() error {
			m.drop(odds)
			return m.collect(true)
		}
	}
	// Three writes without a sync leave more unsynced files than may stay open.
	for _, step := range []func() error{
		m.open, write, m.sync, write, write, write, m.sync, collect(0.4), write, collect(0.5), m.sync, m.open, write, m.sync, collect(1),
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

const smallFileBytes = 1500

// recoverOn opens what a crash has left, and checks the values and the next ID.
func (m *model) recoverOn(dir *simdisk.Dir) {
	m.t.Helper()
	after := *m
	after.dir, after.values = dir, slices.Clone(m.values)
	after.must(after.open())
	after.must(after.appendSome(1, 10))
	after.check()
}

func TestAPowerCutAtAnyStepKeepsSyncedValuesAndReusesNoID(t *testing.T) {
	const outcomes = 20
	expect.EachSeed(t, 2, func(t *testing.T, seed uint64) {
		steps := 0
		for finished := false; !finished; steps++ {
			dir := simdisk.New()
			dir.FailAfter(steps)
			m := newModel(t, seed, dir, smallFileBytes)
			finished = m.live() == nil
			for outcome := range uint64(outcomes) {
				random, after := rand.New(rand.NewPCG(uint64(steps), outcome)), dir.Clone()
				// Half the time the process is only killed, and the power goes during the next open or just after it.
				if outcome%2 == 0 {
					after.Crash(random)
				}
				after.FailAfter(random.IntN(8))
				_, _ = Open(after, smallFileBytes)
				after.Crash(random)
				m.recoverOn(after)
			}
		}
		if steps < 100 {
			t.Errorf("there were only %d steps", steps)
		}
	})
}

// A set that has not failed for good must still be whole, and one that has must write nothing more.
func TestOneFailedStepLosesNoValue(t *testing.T) {
	expect.EachSeed(t, 2, func(t *testing.T, seed uint64) {
		for failing, finished := 1, false; !finished; failing++ {
			dir, steps := simdisk.New(), 0
			m := newModel(t, seed, disktest.Faulty{Dir: dir, Fails: func(disktest.Op) bool {
				steps++
				return steps == failing
			}}, smallFileBytes)
			err := m.live()
			finished = steps < failing
			expect.Equal(t, "the failure was reported", err != nil, !finished)
			if m.set != nil && m.set.Failure() != nil {
				expect.Error(t, m.appendSome(1, 10), m.set.Failure())
				expect.Error(t, m.sync(), m.set.Failure())
			} else if m.set != nil && !finished {
				m.must(m.appendSome(3, 700))
				m.must(m.sync())
				m.must(m.collect(true))
			}
			dir.Crash(m.random)
			m.recoverOn(dir)
		}
	})
}
