package service

import (
	"context"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func TestWhichMembersDissent(t *testing.T) {
	// Each letter is the hash of one member, and their IDs count from 1.
	for hashes, want := range map[string][]raftimpl.NodeID{
		"": nil, "a": nil, "aa": nil, "ab": {1, 2},
		"aba": {2}, "abc": {1, 2, 3},
		"aabb": {1, 2, 3, 4}, "baaa": {1}, "abaca": {2, 4}, "aabbc": {1, 2, 3, 4, 5},
	} {
		sums := map[raftimpl.NodeID]uint32{}
		for i, hash := range hashes {
			sums[raftimpl.NodeID(i+1)] = uint32(hash)
		}
		if got := dissenters(sums); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", hashes, got, want)
		}
	}
}

func TestTheInitialCheckFailsOnlyIfThisMemberStillDissentsAfterAScrub(t *testing.T) {
	type behaviour int
	const (
		agrees behaviour = iota
		differs
		differsUntilScrub
		hangs
		isDown
	)
	const grace = 3 * time.Second
	for name, test := range map[string]struct {
		peers  [2]behaviour
		scrubs int
		fails  bool
		takes  time.Duration
	}{
		"all agree":                  {peers: [2]behaviour{agrees, agrees}},
		"another member dissents":    {peers: [2]behaviour{agrees, differs}},
		"the others are down":        {peers: [2]behaviour{isDown, isDown}},
		"another member hangs":       {peers: [2]behaviour{agrees, hangs}, takes: grace},
		"the scrub finds the damage": {peers: [2]behaviour{differsUntilScrub, differsUntilScrub}, scrubs: 1},
		"this member dissents":       {peers: [2]behaviour{differs, differs}, scrubs: 1, fails: true},
		"there is no majority":       {peers: [2]behaviour{differs, isDown}, scrubs: 1, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
				m.Put("k", "v")
				scrubs := 0
				check := NewCorruptCheck(newHashes(m), m.Waiter, CorruptCheckConfig{
					Self: requesttest.Self, Network: m.Network, Grace: grace, Logger: discard,
					Scrub: func(done func()) {
						scrubs++
						done()
					},
				})
				for i, b := range test.peers {
					m.Peer(raftimpl.NodeID(i+2)).Serve(channel.Hash, func(ctx context.Context, question []byte) ([]byte, error) {
						switch {
						case b == isDown:
							return nil, peer.ErrUnreachable
						case b == hangs:
							<-ctx.Done()
							return nil, ctx.Err()
						case b == differs, b == differsUntilScrub && scrubs == 0:
							return []byte{1}, nil
						}
						return check.serve(ctx, question)
					})
				}
				began := time.Now()
				if err := check.Run(t.Context()); (err != nil) != test.fails {
					t.Errorf("got the error %v", err)
				}
				expect.Equal(t, "scrubs", scrubs, test.scrubs)
				expect.Equal(t, "the time that it took", time.Since(began), test.takes)
			})
		})
	}
}

func TestAMemberGivesItsHashOnceItHasAppliedTheRevision(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		NewCorruptCheck(newHashes(m), m.Waiter, CorruptCheckConfig{Network: m.Network})
		var question wire.Writer
		mvcc.Revision(2).Encode(&question)
		time.AfterFunc(time.Second, func() {
			m.Put("k", "1")
			m.Put("k", "2")
		})
		answer, err := m.Peer(2).Call(t.Context(), requesttest.Self, channel.Hash, question)
		expect.Error(t, err, nil)
		want, err := newHashes(m).HashKV(t.Context(), &pb.HashKVRequest{Revision: 2})
		expect.Error(t, err, nil)
		expect.Equal(t, "the hash", wire.NewReader(answer).Uint(), uint64(want.Hash))
	})
}
