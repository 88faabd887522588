package request_test

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestEachLeaderStatusSaysWhenItHasBeenReplaced(t *testing.T) {
	isReplaced := func(s *request.LeaderStatus) bool {
		select {
		case <-s.Changed:
			return true
		default:
			return false
		}
	}
	l := request.NewLeadership(1)
	for term, leader := range []raftimpl.NodeID{2, 1, 1, 0} {
		before := l.Status()
		expect.Equal(t, "the latest status is replaced", isReplaced(before), false)
		expect.Equal(t, "the previous leader", l.Set(leader, raftimpl.Term(term)), before.Leader)
		expect.Equal(t, "the previous status is replaced", isReplaced(before), true)
		expect.Equal(t, "Leader", l.Leader(), leader)
		expect.Equal(t, "Leads", l.Leads(), leader == 1)
	}
}
