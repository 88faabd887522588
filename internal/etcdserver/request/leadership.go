package request

import (
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Leadership shows any goroutine who leads the journal, as far as this member knows.
type Leadership struct {
	self    raftimpl.NodeID
	current atomic.Pointer[LeaderStatus]
}

// LeaderStatus is the journal's leader at one moment.
type LeaderStatus struct {
	Leader raftimpl.NodeID // zero if none is known
	Term   raftimpl.Term
	// Changed is closed when this status has been replaced.
	Changed chan struct{}
}

// NewLeadership starts with no leader.
func NewLeadership(self raftimpl.NodeID) *Leadership {
	l := &Leadership{self: self}
	l.current.Store(&LeaderStatus{Changed: make(chan struct{})})
	return l
}

// Set replaces the status, and returns the leader of the one before.
func (l *Leadership) Set(leader raftimpl.NodeID, term raftimpl.Term) (previous raftimpl.NodeID) {
	old := l.current.Swap(&LeaderStatus{Leader: leader, Term: term, Changed: make(chan struct{})})
	close(old.Changed)
	return old.Leader
}

// Status returns the latest status.
func (l *Leadership) Status() *LeaderStatus { return l.current.Load() }

// Leader returns the journal's leader, or zero.
func (l *Leadership) Leader() raftimpl.NodeID { return l.Status().Leader }

// Self is this member's ID.
func (l *Leadership) Self() raftimpl.NodeID { return l.self }

// Leads reports whether this member is the leader.
func (l *Leadership) Leads() bool { return l.Leader() == l.self }
