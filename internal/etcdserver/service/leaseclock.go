package service

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// LeaseClock tells how long a lease has left. It asks the leader, which is the
// member that will expire the lease: another member's timer runs later if that
// member has restarted.
type LeaseClock struct {
	timers     *lease.Timers
	now        func() time.Time
	leadership *request.Leadership
	network    peer.Network
	// timeout limits one call to the leader.
	timeout time.Duration
}

// NewLeaseClock is called before the loop runs, and answers the other members' calls from then on.
func NewLeaseClock(timers *lease.Timers, now func() time.Time, l *request.Leadership, network peer.Network, electionTimeout time.Duration) *LeaseClock {
	c := &LeaseClock{timers: timers, now: now, leadership: l, network: network, timeout: electionTimeout}
	network.Serve(channel.TimeToLive, c.serve)
	return c
}

func (c *LeaseClock) remainingOnLeader(ctx context.Context, id mvcc.LeaseID) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var question wire.Writer
	question.Int(int64(id))
	var answer []byte
	var err error
	if leader := c.leadership.Leader(); leader == c.leadership.Self() {
		answer, err = c.serve(ctx, question)
	} else {
		answer, err = c.network.Call(ctx, leader, channel.TimeToLive, question)
	}
	r := wire.NewReader(answer)
	return time.Duration(r.Int()), cmp.Or(err, r.Finish())
}

func (c *LeaseClock) serve(_ context.Context, question []byte) ([]byte, error) {
	remaining, found := c.timers.Remaining(c.now(), mvcc.LeaseID(wire.NewReader(question).Int()))
	if !found {
		return nil, errors.New("the leader has no timer for the lease")
	}
	var answer wire.Writer
	answer.Int(int64(remaining))
	return answer, nil
}
