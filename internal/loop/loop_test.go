package loop_test

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
)

func newSimulator(seed uint64) *simloop.Simulator { return simloop.New(rand.New(rand.NewPCG(seed, 0))) }

// onBoth runs a test on each kind of loop. Steps run only during pass.
func onBoth(t *testing.T, test func(t *testing.T, l loop.Loop, pass func(time.Duration))) {
	t.Run("simulated", func(t *testing.T) {
		sim := newSimulator(1)
		test(t, sim.NewLoop(), sim.Run)
	})
	t.Run("real", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			l := loop.NewReal()
			defer l.Stop()
			test(t, l, func(d time.Duration) {
				l.Start()
				time.Sleep(d)
				synctest.Wait()
			})
		})
	})
}

func wantTrace[T comparable](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestCoalescedStepRunsBehindWhatHasArrived(t *testing.T) {
	onBoth(t, func(t *testing.T, l loop.Loop, pass func(time.Duration)) {
		var trace []string
		flush := loop.Coalesce(l, func() { trace = append(trace, "flush") })
		step := func(name string) func() {
			return func() {
				trace = append(trace, name)
				flush()
			}
		}
		l.Post(step("a"))
		l.Post(step("b"))
		l.After(time.Second, step("c"))
		pass(time.Minute)
		wantTrace(t, trace, "a", "b", "flush", "c", "flush")
	})
}

func TestTimers(t *testing.T) {
	onBoth(t, func(t *testing.T, l loop.Loop, pass func(time.Duration)) {
		start := l.Now()
		var trace []time.Duration
		note := func() { trace = append(trace, l.Now().Sub(start)) }
		loop.Every(l, 10, note)
		l.After(15, note)
		l.After(-5, note)
		pass(35)
		wantTrace(t, trace, 0, 10, 15, 20, 30)
	})
}

func TestDoneFollowsItsJob(t *testing.T) {
	onBoth(t, func(t *testing.T, l loop.Loop, pass func(time.Duration)) {
		const jobs = 5 * loop.SpareWorkers
		finished := 0
		l.Post(func() {
			for range jobs {
				result := 0
				l.Go(func() { result = 1 }, func() { finished += result })
			}
		})
		pass(time.Second)
		if finished != jobs {
			t.Errorf("%d of %d jobs finished", finished, jobs)
		}
	})
}

func TestRealKeepsEachPostersOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := loop.NewReal()
		l.Start()
		defer l.Stop()
		const posts = 5000
		inOrder := make([]int, 4)
		var posters sync.WaitGroup
		for p := range inOrder {
			posters.Go(func() {
				for i := range posts {
					l.Post(func() {
						if inOrder[p] == i {
							inOrder[p]++
						}
					})
				}
			})
		}
		posters.Wait()
		synctest.Wait()
		wantTrace(t, inOrder, posts, posts, posts, posts)
	})
}

func TestRealStopWaitsForWhatRunsAndDropsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := loop.NewReal()
		dropped := func() { t.Error("a step ran after Stop") }
		l.Post(func() {
			for range 2 * loop.SpareWorkers {
				l.Go(func() { time.Sleep(2 * time.Second) }, dropped)
			}
			time.Sleep(time.Second)
		})
		l.Post(dropped)
		l.After(time.Minute, dropped)
		start := time.Now()
		l.Start()
		synctest.Wait()
		l.Stop()
		if took := time.Since(start); took != 2*time.Second {
			t.Errorf("Stop took %v, want as long as one job", took)
		}
		l.Stop()
		time.Sleep(time.Hour)
	})
}

func TestSeedDecidesTheOrderOfJobs(t *testing.T) {
	run := func(seed uint64) (trace []int) {
		sim := newSimulator(seed)
		for i := range 20 {
			sim.NewLoop().Go(func() { trace = append(trace, i) }, func() { trace = append(trace, -i) })
		}
		sim.Run(time.Second)
		return trace
	}
	if first := run(1); !slices.Equal(first, run(1)) || slices.Equal(first, run(2)) {
		t.Error("the seed does not decide the run")
	}
}

func TestCrashBetweenJobAndDone(t *testing.T) {
	sim := newSimulator(1)
	l, start := sim.NewLoop(), sim.Now()
	var trace []string
	l.Go(func() { trace = append(trace, "job") }, func() { trace = append(trace, "done") })
	sim.NewLoop().After(time.Second, func() { trace = append(trace, "other loop") })
	if !sim.RunUntil(time.Minute, func() bool { return len(trace) == 1 }) {
		t.Fatal("the job did not run")
	}
	l.Stop()
	limit := time.Minute - sim.Now().Sub(start)
	if sim.RunUntil(limit, func() bool { return len(trace) == 3 }) || sim.Now().Sub(start) != time.Minute {
		t.Errorf("the run ended after %v", sim.Now().Sub(start))
	}
	wantTrace(t, trace, "job", "other loop")
}
