package shipper

import (
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

type nodeIDs = []raftimpl.NodeID

// routerFixture has a Router on node 9, and a region on the nodes 1, 2 and 3.
type routerFixture struct {
	*regiontest.World
	router *Router
	// answers has what each node says to a proposal. A node that is not in it stays silent.
	answers     map[raftimpl.NodeID]multiregion.Result
	dead        nodeIDs
	localLeader raftimpl.NodeID
	asked       nodeIDs
}

func newRouterFixture(t *testing.T) *routerFixture {
	f := &routerFixture{World: regiontest.NewWorld()}
	l := f.NewLoop()
	f.router = NewRouter(RouterConfig{
		Loop: l, Network: f.Net.Join(9, l), Rand: f.Rand, Timeout: time.Second,
		Alive:       func(id raftimpl.NodeID) bool { return id != 0 && !slices.Contains(f.dead, id) },
		LocalLeader: func(multiregion.RegionID) raftimpl.NodeID { return f.localLeader },
	})
	for id := raftimpl.NodeID(1); id < 9; id++ {
		network := f.Net.Join(id, l)
		network.Handle(channel.RegionCommand, func(from raftimpl.NodeID, payload []byte) {
			p, err := multiregion.DecodeProposal(payload)
			if err != nil || p.Region != 5 || string(p.Command) != "command" {
				t.Errorf("got the proposal %+v, %v", p, err)
			}
			f.asked = append(f.asked, id)
			if res, answers := f.answers[id]; answers {
				// The network may repeat a message.
				network.Send(from, channel.RegionResult, res.Encode(p.Attempt))
				network.Send(from, channel.RegionResult, res.Encode(p.Attempt))
			}
		})
	}
	return f
}

// expect sends a command, which must go to these nodes and end once, in a later step.
func (f *routerFixture) expect(t *testing.T, code multiregion.ResultCode, asked ...raftimpl.NodeID) {
	t.Helper()
	f.asked = nil
	var codes []multiregion.ResultCode
	f.router.Send(region(5, "", "", 1, 1, 2, 3), []byte("command"), func(res multiregion.Result) { codes = append(codes, res.Code) })
	if len(codes) > 0 {
		t.Error("done was called within Send")
	}
	f.Run(time.Minute)
	if !slices.Equal(codes, []multiregion.ResultCode{code}) || !slices.Equal(f.asked, asked) {
		t.Errorf("got the codes %v from %v, want %v from %v", codes, f.asked, code, asked)
	}
}

func hint(leader raftimpl.NodeID) multiregion.Result {
	return multiregion.Result{Code: multiregion.ResultNotLeader, Leader: leader}
}

func TestRouterFindsTheLeader(t *testing.T) {
	type answers = map[raftimpl.NodeID]multiregion.Result
	const done, undecided = multiregion.ResultDone, multiregion.ResultUndecided
	for _, c := range []struct {
		name    string
		answers answers
		dead    nodeIDs
		code    multiregion.ResultCode
		asked   nodeIDs
	}{
		{"it follows a hint", answers{1: hint(3), 3: {}}, nil, done, nodeIDs{1, 3}},
		{"the leader is not in the descriptor", answers{1: hint(7), 7: {}}, nil, done, nodeIDs{1, 7}},
		{"there is no hint", answers{1: hint(0), 2: hint(0), 3: {}}, nil, done, nodeIDs{1, 2, 3}},
		{"it skips a dead node", answers{2: hint(1), 3: {}}, nodeIDs{1}, done, nodeIDs{2, 3}},
		{"a refusal is final", answers{1: {Code: multiregion.ResultRefused}}, nil, multiregion.ResultRefused, nodeIDs{1}},
		{"the hints go in a circle", answers{1: hint(2), 2: hint(3), 3: hint(1)}, nil, undecided, nodeIDs{1, 2, 3}},
		{"the hints go on and on", answers{1: hint(2), 2: hint(3), 3: hint(4), 4: hint(5), 5: hint(6), 6: hint(7)}, nil, undecided, nodeIDs{1, 2, 3, 4, 5, 6}},
		{"a node is silent", nil, nil, undecided, nodeIDs{1}},
		{"all are dead", nil, nodeIDs{1, 2, 3}, undecided, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newRouterFixture(t)
			f.answers, f.dead = c.answers, c.dead
			f.expect(t, c.code, c.asked...)
		})
	}
}

func TestRouterRemembersTheLeaderUntilItIsSilent(t *testing.T) {
	f := newRouterFixture(t)
	f.answers = map[raftimpl.NodeID]multiregion.Result{1: hint(3), 2: hint(3), 3: {Leader: 3}}
	f.expect(t, multiregion.ResultDone, 1, 3)
	f.expect(t, multiregion.ResultDone, 3)

	f.localLeader = 2
	f.expect(t, multiregion.ResultDone, 2, 3)

	f.localLeader = 0
	delete(f.answers, 3)
	f.expect(t, multiregion.ResultUndecided, 3)
	f.expect(t, multiregion.ResultUndecided, 1, 3)
}
