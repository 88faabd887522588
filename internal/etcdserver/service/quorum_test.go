package service

import (
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// quorumOf makes a cluster with a member for each letter, whose IDs count from 1:
//
//	u  a voter that is up
//	f  a voter that has been up for less than healthyFor
//	d  a voter that is down
//	n  a voter that has never started
//	g  a voter that is up, and is being removed
//	l  a learner that is up
//	j  a learner that has never started
func quorumOf(members string) quorum {
	stages := map[rune]multiregion.Stage{'n': multiregion.Added, 'j': multiregion.Added, 'g': multiregion.Leaving}
	var cluster journal.Summary
	for i, letter := range members {
		cluster.Members = append(cluster.Members, journal.Member{ID: raftimpl.NodeID(i + 1), Learner: letter == 'l' || letter == 'j', Stage: stages[letter]})
	}
	isOneOf := func(letters string) func(raftimpl.NodeID) bool {
		return func(id raftimpl.NodeID) bool { return strings.Contains(letters, members[id-1:id]) }
	}
	return quorum{cluster: &cluster, alive: isOneOf("ufgl"), connected: isOneOf("ugl")}
}

var errUnstarted = journal.ErrNotEnoughStarted

func TestWhenAMemberMayBeAdded(t *testing.T) {
	for members, want := range map[string]struct{ voter, learner error }{
		"u":     {nil, nil},
		"f":     {nil, nil},
		"ulj":   {nil, nil},
		"uu":    {nil, nil},
		"un":    {errUnstarted, ErrUnhealthy},
		"udl":   {ErrUnhealthy, ErrUnhealthy},
		"uuu":   {nil, nil},
		"uuf":   {ErrUnhealthy, ErrUnhealthy},
		"uud":   {ErrUnhealthy, ErrUnhealthy},
		"uun":   {errUnstarted, ErrUnhealthy},
		"uuun":  {nil, nil},
		"uuuud": {nil, nil},
		"uuudd": {ErrUnhealthy, ErrUnhealthy},
	} {
		t.Run(members, func(t *testing.T) {
			expect.Error(t, quorumOf(members).mayAdd(false), want.voter)
			expect.Error(t, quorumOf(members).mayAdd(true), want.learner)
		})
	}
}

func TestWhenTheFirstMemberMayBeRemoved(t *testing.T) {
	for members, want := range map[string]error{
		"":      nil, // The leader says that there is no such member.
		"u":     errUnstarted,
		"ul":    errUnstarted,
		"un":    errUnstarted,
		"nu":    nil,
		"uu":    nil,
		"uuu":   nil,
		"uud":   ErrUnhealthy,
		"uuf":   ErrUnhealthy,
		"fud":   ErrUnhealthy,
		"duf":   nil,
		"uun":   errUnstarted,
		"ludd":  nil,
		"gud":   nil,
		"uudg":  ErrUnhealthy,
		"uuuud": nil,
		"uuudd": ErrUnhealthy,
	} {
		t.Run(members, func(t *testing.T) { expect.Error(t, quorumOf(members).mayRemove(1), want) })
	}
}

func TestWhenTheFirstMemberMayBePromoted(t *testing.T) {
	for members, want := range map[string]error{
		"lu":   nil,
		"lun":  nil,
		"ludd": nil,
		"lunn": errUnstarted,
		"luun": nil,
		// The leader refuses these two, with a more precise error.
		"junn": nil,
		"unnn": nil,
	} {
		t.Run(members, func(t *testing.T) { expect.Error(t, quorumOf(members).mayPromote(1), want) })
	}
}
