package main

import (
	"runtime/debug"
	"testing"
)

func TestTuningTheCollectorDropsTheBallast(t *testing.T) {
	for _, c := range []struct {
		gogc, limit string
		want        bool
	}{{"", "", true}, {"50", "", false}, {"", "1GiB", false}} {
		t.Setenv("GOGC", c.gogc)
		t.Setenv("GOMEMLIMIT", c.limit)
		if got := len(ballast()) > 0; got != c.want {
			t.Errorf("%+v: got %v", c, got)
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
