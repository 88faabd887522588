package node

import "github.com/hmetcd/hmetcd/internal/etcdserver/journal"

// Counters is what a member has seen since it started, including the log that it replayed.
type Counters struct {
	Puts, PutBytes, Deletions    uint64
	LeasesRevoked, LeasesExpired uint64
	LeaderChanges                uint64
	// WritesWaiting wait on this member now. WritesFailed were refused for lack
	// of room in its queue, or were not seen to be decided in time.
	WritesWaiting int
	WritesFailed  uint64
}

func (c *Counters) noteRecord(rec *journal.Record) {
	for i := range rec.Writes {
		if w := &rec.Writes[i]; w.Deleted() {
			c.Deletions++
		} else {
			c.Puts++
			c.PutBytes += uint64(w.Size())
		}
	}
	if _, ok := rec.Effect.(journal.Revoke); ok {
		c.LeasesRevoked++
		// An expiry is the leader's own decision, and answers no request.
		if rec.Request == (journal.RequestID{}) {
			c.LeasesExpired++
		}
	}
}
