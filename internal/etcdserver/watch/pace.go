package watch

import "time"

const (
	// yieldPerRevision limits a replay's wait by the revisions that were published
	// during its batch, so that a trickle of writes hardly slows it.
	yieldPerRevision = time.Millisecond
	// evenSplitCores is the number of cores at which a replay waits for at most as
	// long as it worked. With fewer cores it may wait longer, in proportion.
	evenSplitCores = 8
)

// batchStats describes one batch of a replay, and what was published while it was read.
type batchStats struct {
	took time.Duration
	// covered estimates the writes that the batch got past.
	covered int64
	// written and revisions count the writes and the revisions that were published meanwhile.
	written, revisions int64
}

// yield returns how long the replay should wait before its next batch, to leave the
// cores to writers. It never waits so long that it would cover writes less than twice
// as fast as they come, so waiting does not keep it from catching up.
func (b batchStats) yield(cores int) time.Duration {
	if b.written == 0 {
		return 0
	}
	spare := time.Duration(float64(b.took) * (float64(b.covered)/float64(2*b.written) - 1))
	return max(0, min(time.Duration(b.revisions)*yieldPerRevision, b.took*evenSplitCores/time.Duration(cores), spare))
}
