package watch

import "time"

const (
	// restPerRevision keeps a trickle of writes from slowing a replay.
	restPerRevision = time.Millisecond
	// roomyCores is the size of a machine on which a replay rests for at most as long as it has worked.
	roomyCores = 8
)

// effort is one batch of a replay, and what the member applied meanwhile.
type effort struct {
	took time.Duration
	// covered counts the writes that the batch got past, and written those that were published.
	covered, written int64
	revisions        int64 // published
}

// rest is how long a replay gives way to writers after a batch. It still
// covers writes at least twice as fast as they come, so it does catch up.
func (e effort) rest(cores int) time.Duration {
	if e.written == 0 {
		return 0
	}
	spare := time.Duration(float64(e.took) * (float64(e.covered)/float64(2*e.written) - 1))
	return max(0, min(time.Duration(e.revisions)*restPerRevision, e.took*roomyCores/time.Duration(cores), spare))
}

// measure begins an effort, which the function that it returns ends.
func (h *Hub) measure() func(covered int64) effort {
	began := time.Now()
	from, before := h.published()
	return func(covered int64) effort {
		to, after := h.published()
		return effort{took: time.Since(began), covered: covered, written: after - before, revisions: int64(to - from)}
	}
}
