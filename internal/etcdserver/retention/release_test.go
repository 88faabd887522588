package retention

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/leader"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// newReleaser compacts at revision 5, and has a leader that follows each notice at once. Member 2
// has no requests, and third answers for member 3.
func newReleaser(m *requesttest.Member, third func(context.Context, []byte) ([]byte, error)) *Releaser {
	m.Commit(journal.Compact{Revision: 5})
	m.Peer(2).Serve(channel.AwaitRequests, isIdle)
	m.Peer(3).Serve(channel.AwaitRequests, third)
	holds := NewHolds(m.Loop, func(n leader.SafePointNotice) { m.Commit(journal.AdvanceSafePoint{SafePoint: min(n.Unused, n.Held)}) })
	return NewReleaser(m.Path, holds, m.Network, func() bool { return false })
}

func isIdle(context.Context, []byte) ([]byte, error) { return nil, nil }

func hangs(ctx context.Context, _ []byte) ([]byte, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestTheSafePointMovesEarlyOnlyIfNobodyNeedsTheOldVersions(t *testing.T) {
	isDown := func(context.Context, []byte) ([]byte, error) { return nil, peer.ErrUnreachable }
	for name, test := range map[string]struct {
		third       func(context.Context, []byte) ([]byte, error)
		requestTime time.Duration
		hold, want  mvcc.Revision
	}{
		"all are idle":             {third: isIdle, want: 4},
		"a request ends in time":   {third: isIdle, requestTime: releaseTimeout / 2, want: 4},
		"a request goes on":        {third: isIdle, requestTime: time.Hour},
		"a member is down":         {third: isDown},
		"a member does not answer": {third: hangs},
		"a snapshot has a hold":    {third: isIdle, hold: 2, want: 2},
	} {
		t.Run(name, func(t *testing.T) {
			requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
				releaser := newReleaser(m, test.third)
				if test.requestTime > 0 {
					time.AfterFunc(test.requestTime, m.InFlight.Begin().End)
				}
				if test.hold > 0 {
					defer releaser.holds.Hold(test.hold)()
				}
				began := time.Now()
				expect.Error(t, releaser.Release(t.Context()), nil)
				expect.Equal(t, "the safe point", m.Views.Latest().SafePoint, test.want)
				if took := time.Since(began); took > releaseTimeout || took < min(test.requestTime, releaseTimeout) {
					t.Errorf("it took %v", took)
				}
			})
		})
	}
}

func TestReleaseFailsOnlyWithItsContextAndAsksNobodyWithoutNeed(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		releaser := newReleaser(m, hangs)
		ctx, cancel := context.WithTimeout(t.Context(), releaseTimeout/4)
		defer cancel()
		expect.Error(t, releaser.Release(ctx), context.DeadlineExceeded)

		m.Commit(journal.AdvanceSafePoint{SafePoint: 4})
		began := time.Now()
		expect.Error(t, releaser.Release(t.Context()), nil)
		expect.Equal(t, "the wait with nothing to release", time.Since(began), 0)
	})
}

func TestAMemberAnswersOnceItHasAppliedTheEntryUnlessItIsPausedAndIdle(t *testing.T) {
	for _, test := range []struct{ paused, busy, atOnce bool }{{false, false, false}, {true, false, true}, {true, true, false}} {
		requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
			NewReleaser(m.Path, nil, m.Network, func() bool { return test.paused })
			if test.busy {
				time.AfterFunc(time.Millisecond, m.InFlight.Begin().End)
			}
			var question wire.Writer
			question.Uint(uint64(m.Views.Latest().Applied.Index + 1))
			call := requesttest.Start(func() error {
				_, err := m.Peer(2).Call(t.Context(), requesttest.Self, channel.AwaitRequests, question)
				return err
			})
			expect.Equal(t, fmt.Sprintf("%+v answered before the entry", test), call.EndsWithin(time.Second), test.atOnce)
			m.Put("k", "v")
			expect.Error(t, call.Wait(), nil)
		})
	}
}
