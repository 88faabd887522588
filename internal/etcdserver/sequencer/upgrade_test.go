package sequencer

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func TestAMemberAddedMeanwhileHoldsBackAnUpgrade(t *testing.T) {
	g := newRig(t)
	g.state.Members = []journal.Member{{ID: 1}, {ID: 2}}
	expect(t, "logged without member 2's word", g.run(&task{own: upgrade(wire.Format2, []raftimpl.NodeID{1, 9})}), false)
	expect(t, "the format", g.state.Format, wire.Format1)

	everyone := upgrade(wire.Format2, []raftimpl.NodeID{1, 2, 9})
	expect(t, "logged with every member's word", g.run(&task{own: everyone}), true)
	expect(t, "the format", g.state.Format, wire.Format2)
	expect(t, "logged again", g.run(&task{own: everyone}), false)
}
