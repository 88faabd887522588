package etcdserver

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestStopwatchBoundsAreInclusive(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	s, want := stopwatch{first: firstRoundTripBound}, Latencies{First: firstRoundTripBound}
	for range 5000 {
		d := (s.first<<random.IntN(latencyBuckets+2))/2 + time.Duration(random.IntN(3)-1)
		s.add(d)
		want.Count++
		want.Sum += d
		for i := range want.Within {
			if d <= s.first<<i {
				want.Within[i]++
			}
		}
	}
	if got := s.read(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
