package main

import (
	"bytes"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheCollectorIsPacedUnlessTheOperatorTunesIt(t *testing.T) {
	const unusual = 777
	original := debug.SetGCPercent(unusual)
	defer debug.SetGCPercent(original)
	for _, c := range []struct {
		gogc, limit string
		paced       bool
	}{{"", "", true}, {"50", "", false}, {"", "1GiB", false}} {
		t.Setenv("GOGC", c.gogc)
		t.Setenv("GOMEMLIMIT", c.limit)
		synctest.Test(t, func(*testing.T) {
			defer paceCollector()()
			for range 3 {
				_ = bytes.Repeat([]byte{1}, 32<<20)
				time.Sleep(paceInterval)
			}
		})
		if got := debug.SetGCPercent(unusual); (got != unusual) != c.paced {
			t.Errorf("%+v: the percentage is %d", c, got)
		}
	}
}

func TestTheGarbageThatMayGatherFollowsTheLoadAndTheHeap(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		live, allocating uint64
		want             int
	}{{0, 0, 100}, {16 * mib, mib, 100}, {16 * mib, 32 * mib, 200}, {16 * mib, 900 * mib, 800}, {160 * mib, 900 * mib, 100}, {256 * mib, 900 * mib, 75}, {1024 * mib, 0, 25}} {
		if got := gcPercent(c.live, c.allocating); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestARestoreNeverCollectsLessOftenThanTheOperatorChose(t *testing.T) {
	original := debug.SetGCPercent(100)
	defer debug.SetGCPercent(original)
	const off = -1
	for chosen, want := range map[int]int{100: restoreGCPercent, 10: 10, off: off} {
		debug.SetGCPercent(chosen)
		collectOften()
		if got := debug.SetGCPercent(original); got != want {
			t.Errorf("with GOGC=%d: got %d, want %d", chosen, got, want)
		}
	}
}
