package admin

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// newRegions returns the Regions of a member that has no driver, and takes member 2 for the leader.
func newRegions(m *requesttest.Member) *Regions {
	m.Leadership.Set(2, requesttest.Term)
	noDriver := func() *placement.Driver { return nil }
	return NewRegions(m.Path, m.Network, NewHandler(m.Waiter, m.Network, noDriver, nil), 0, 0)
}

// The JSON in these tests is what members of other versions send and expect.
func TestWhatEachCommandSends(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		var sent string
		m.Peer(2).Serve(channel.Admin, func(_ context.Context, encoded []byte) ([]byte, error) {
			sent = string(encoded)
			return []byte(`{"Added":9,"Regions":[{"ID":4}],"Nodes":[{"ID":5}],"JournalLag":{"5":6}}`), nil
		})
		regions, ctx := newRegions(m), t.Context()
		expectSent := func(err error, fields ...string) {
			t.Helper()
			expect.Error(t, err, nil)
			for _, field := range fields {
				if !strings.Contains(sent, field) {
					t.Errorf("sent %s, which lacks %s", sent, field)
				}
			}
		}
		expectSent(regions.Split(ctx, []byte{0xff}), `"Action":"split"`, `"Key":"/w=="`)
		expectSent(regions.Merge(ctx, 4, 5), `"Action":"merge"`, `"Region":4`, `"Target":5`)
		expectSent(regions.Move(ctx, 4, 1, 2), `"Action":"move"`, `"Region":4`, `"From":1`, `"To":2`)
		expectSent(regions.RemoveStore(ctx, 9), `"Action":"remove-store"`, `"From":9`)

		id, err := regions.AddStore(ctx, "s", []string{"http://s"})
		expectSent(err, `"Action":"add-store"`, `"Name":"s"`, `"PeerURLs":["http://s"]`)
		expect.Equal(t, "the new store", id, 9)
		list, err := regions.List(ctx)
		expectSent(err, `"Action":"regions"`)
		expect.Equal(t, "the region", list[0].ID, 4)
		nodes, err := regions.Nodes(ctx)
		expectSent(err, `"Action":"nodes"`)
		expect.Equal(t, "the node", nodes[0].ID, 5)
		all, err := regions.Overview(ctx)
		expectSent(err, `"Action":"survey"`)
		expect.Equal(t, "the lag", all.JournalLag[5], 6)
	})
}

func TestWhichCommandsAreRepeated(t *testing.T) {
	list := func(ctx context.Context, r *Regions) error {
		_, err := r.List(ctx)
		return err
	}
	split := func(ctx context.Context, r *Regions) error { return r.Split(ctx, []byte("k")) }
	const lost, busy, interrupted, refused = "", `{"Busy":true}`, `{"Interrupted":true}`, `{"Refusal":"no"}`
	for name, test := range map[string]struct {
		call        func(context.Context, *Regions) error
		firstAnswer string
		attempts    int
		want        error
	}{
		"a change, while the driver is busy": {split, busy, 2, nil},
		"a change that is interrupted":       {split, interrupted, 1, multiregion.ErrInterrupted},
		"a change whose answer is lost":      {split, lost, 1, multiregion.ErrInterrupted},
		"a change that is refused":           {split, refused, 1, multiregion.Refusal("no")},
		"a list that is interrupted":         {list, interrupted, 2, nil},
		"a list whose answer is lost":        {list, lost, 2, nil},
		"a list that is refused":             {list, refused, 1, multiregion.Refusal("no")},
	} {
		t.Run(name, func(t *testing.T) {
			requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
				attempts := 0
				m.Peer(2).Serve(channel.Admin, func(context.Context, []byte) ([]byte, error) {
					attempts++
					switch {
					case attempts > 1:
						return []byte("{}"), nil
					case test.firstAnswer == lost:
						return nil, peer.ErrUnreachable
					}
					return []byte(test.firstAnswer), nil
				})
				expect.Error(t, test.call(t.Context(), newRegions(m)), test.want)
				expect.Equal(t, "attempts", attempts, test.attempts)
			})
		})
	}
}

func TestACommandWaitsForALeaderAndLeavesAFrozenOne(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		regions := newRegions(m)
		m.Peer(2).Serve(channel.Admin, func(ctx context.Context, _ []byte) ([]byte, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		m.Leadership.Set(0, requesttest.Term)
		call := requesttest.Start(func() error { return regions.Split(t.Context(), []byte("k")) })
		expect.Equal(t, "ended without a leader", call.EndsWithin(time.Second), false)
		m.Leadership.Set(requesttest.Self, requesttest.Term+1)
		expect.Equal(t, "ended before the leader had a driver", call.EndsWithin(time.Second), false)
		m.Leadership.Set(2, requesttest.Term+2)
		expect.Equal(t, "ended while the leader worked on it", call.EndsWithin(time.Minute), false)
		m.Leadership.Set(3, requesttest.Term+3)
		expect.Error(t, call.Wait(), multiregion.ErrInterrupted)
	})
}

func TestNoCommandIsSentWithoutAQuorum(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Peer(2).Serve(channel.Admin, func(context.Context, []byte) ([]byte, error) { return []byte("{}"), nil })
		m.LoseQuorum()
		expect.Error(t, newRegions(m).Split(t.Context(), []byte("k")), request.ErrTimeout)
	})
}
