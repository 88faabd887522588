package watch

import "sync/atomic"

// Totals counts what a Hub serves.
type Totals struct {
	Streams, Watchers int64
	// Unsynced is the watchers that read from the History, and have yet to catch up.
	Unsynced int64
}

type totals struct{ streams, watchers, behind, bytes atomic.Int64 }

// Totals may be called from any goroutine.
func (h *Hub) Totals() Totals {
	return Totals{h.totals.streams.Load(), h.totals.watchers.Load(), h.totals.behind.Load()}
}

func (s *stream) share() Totals {
	return Totals{1, int64(len(s.watchers)), int64(len(s.behind) + len(s.paused))}
}

// count makes now the stream's share of the Hub's totals.
func (s *stream) count(now Totals) {
	if now != s.counted {
		s.hub.totals.streams.Add(now.Streams - s.counted.Streams)
		s.hub.totals.watchers.Add(now.Watchers - s.counted.Watchers)
		s.hub.totals.behind.Add(now.Unsynced - s.counted.Unsynced)
		s.counted = now
	}
}
