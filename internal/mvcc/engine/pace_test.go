package engine

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestARequestWaitsForItsSizeOrUntilThereIsRoom(t *testing.T) {
	for name, test := range map[string]struct {
		bytes         int
		fullFor, want time.Duration
	}{
		"with room":        {bytes: 2_000_000},
		"a small one":      {bytes: 1000, fullFor: time.Hour},
		"a large one":      {bytes: 2_000_000, fullFor: time.Hour, want: 500 * time.Millisecond},
		"until it is made": {bytes: 2_000_000, fullFor: 100 * time.Millisecond, want: 100 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			pace(test.bytes, func() bool { return time.Since(began) < test.fullFor })
			if waited := time.Since(began); waited != test.want {
				t.Errorf("%s: waited %v of simulated time, want %v", name, waited, test.want)
			}
		})
	}
}
