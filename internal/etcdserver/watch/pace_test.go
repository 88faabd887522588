package watch

import (
	"testing"
	"time"
)

func TestHowLongAReplayYields(t *testing.T) {
	const took = 10 * time.Millisecond
	for name, test := range map[string]struct {
		covered, written, revisions int64
		cores                       int
		want                        time.Duration
	}{
		"without writes":              {1000, 0, 0, 2, 0},
		"beside a trickle":            {1000, 2, 2, 2, 2 * time.Millisecond},
		"beside many":                 {1000, 50, 50, 2, 40 * time.Millisecond},
		"beside many, with more room": {1000, 50, 50, 16, 5 * time.Millisecond},
		"when it is barely gaining":   {1000, 250, 250, 2, 10 * time.Millisecond},
		"when it is falling behind":   {1000, 2000, 20, 2, 0},
	} {
		if got := (batchStats{took, test.covered, test.written, test.revisions}).yield(test.cores); got != test.want {
			t.Errorf("%s: yields %v, want %v", name, got, test.want)
		}
	}
}

func TestAYieldingReplayDelaysNoSyncedWatcherAndMissesNothing(t *testing.T) {
	scripted(t, func(m *member) {
		for range 300 {
			m.write("a=1")
		}
		m.batchRevisions = 100
		var reads []time.Time
		m.beforeRead = func([]byte) error {
			reads = append(reads, time.Now())
			time.Sleep(time.Second)
			m.write("b=1")
			return nil
		}
		s := m.connect(Options{})
		s.create(&create{Key: []byte("b")})
		s.create(&create{Key: a, StartRevision: 2})
		began := time.Now()
		for next := int64(2); next <= 301; {
			for _, e := range (<-s.responses).Events {
				switch {
				case string(e.Kv.Key) == "b":
					if e.Kv.ModRevision == 302 && time.Since(began) != time.Second {
						m.t.Errorf("an event of the first second came after %v", time.Since(began))
					}
				case e.Kv.ModRevision != next:
					m.t.Fatalf("got revision %d, want %d", e.Kv.ModRevision, next)
				default:
					next++
				}
			}
		}
		if got, want := reads[1].Sub(reads[0]), time.Second+yieldPerRevision; got != want {
			m.t.Errorf("the second read began %v after the first, want %v", got, want)
		}
	})
}
