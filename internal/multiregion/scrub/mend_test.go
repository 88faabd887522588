package scrub

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// damagedX is the revision of the value of x in the histories that these tests use.
const damagedX = 3

func TestMendingAValueThatAPassHasFound(t *testing.T) {
	damageOn := func(ids ...int) func(*cluster) {
		return func(c *cluster) {
			for _, id := range ids {
				regiontest.DamageValue(c.nodes[id-1].rot, "x", damagedX)
			}
		}
	}
	for _, tc := range []struct {
		name   string
		copies []string
		change func(*cluster)
		// If neither is set, the value still waits for a copy.
		mended, corrupt bool
	}{
		{name: "the others are whole", copies: []string{intact, intact, intact}, mended: true},
		{name: "the next copy is damaged too", copies: []string{intact, intact, intact}, change: damageOn(2), mended: true},
		{name: "the key has been replaced since", copies: []string{intact + " x=3", intact + " x=3 -x"}, mended: true},
		{name: "the other store has damage elsewhere", copies: []string{intact, intact}, change: func(c *cluster) { c.nodes[1].data.Store().NoteDamage(mvcc.ErrDamaged) }, mended: true},
		{name: "the other lags", copies: []string{intact, "a=1"}},
		{name: "the whole copy is out of reach", copies: []string{intact, intact, intact}, change: func(c *cluster) { damageOn(2)(c); c.down = []raftimpl.NodeID{3} }},
		{name: "a single copy", copies: []string{intact}, corrupt: true},
		{name: "every copy is damaged", copies: []string{intact, intact, intact}, change: damageOn(2, 3), corrupt: true},
		{name: "the other lacks the version", copies: []string{intact, "a=1 y=2"}, corrupt: true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := newCluster(t, tc.copies...)
			n := c.nodes[0]
			if damageOn(1)(c); tc.change != nil {
				tc.change(c)
			}
			c.scrub(t)
			c.Run(2 * electionTimeout)
			expect.Equal(t, "mended", len(n.rot.Damaged()) == 0, tc.mended)
			expect.Equal(t, "corrupt", n.data.Health(n.subrange()) == local.Corrupt, tc.corrupt)
			expect.Equal(t, "the node needs a repair", n.Condition().Repair != multiregion.RepairNotNeeded, tc.corrupt)
			expect.Equal(t, "still listed", len(n.data.Store().DamagedValues()) > 0, !tc.mended && !tc.corrupt)
		})
	}
}

func TestAValueIsMendedOnceACopyIsWithinReachAndItsSubrangeIsThenCompared(t *testing.T) {
	c := newCluster(t, "a=9 x=2", intact, intact)
	n := c.nodes[0]
	regiontest.DamageValue(n.rot, "x", damagedX)
	c.down = []raftimpl.NodeID{2, 3}
	c.scrub(t)
	c.Run(2 * electionTimeout)
	expect.Equal(t, "damaged values while no copy is within reach", len(n.rot.Damaged()), 1)
	c.down = nil
	c.Run(electionTimeout)
	expect.Equal(t, "damaged values afterwards", len(n.rot.Damaged()), 0)
	expect.Equal(t, "the health before the next pass", n.data.Health(n.subrange()), local.Healthy)
	c.Run(firstPassAfter * electionTimeout)
	expect.Equal(t, "the health once the value of a has been compared", n.data.Health(n.subrange()), local.Corrupt)
}

func TestADamagedValueThatNoReadCanAskForIsForgotten(t *testing.T) {
	for name, change := range map[string]func(*local.Subrange){
		"the safe point has passed it": func(s *local.Subrange) { s.Compacted, s.SafePoint = s.Through, s.Through },
		"a snapshot has replaced it":   func(s *local.Subrange) { s.Generation++ },
	} {
		c := newCluster(t, intact+" x=3")
		n := c.nodes[0]
		regiontest.DamageValue(n.rot, "x", damagedX)
		_, _, err := n.data.Get(local.Read{Span: regiontest.Span("x", ""), At: damagedX}, mvcc.WithValues)
		expect.Error(t, err, local.ErrDamagedValue)
		change(n.subrange())
		c.Run(electionTimeout)
		expect.Equal(t, name+": listed values", len(n.data.Store().DamagedValues()), 0)
		expect.Equal(t, name+": the health", n.data.Health(n.subrange()), local.Healthy)
	}
}

func TestADamagedValueHidesNoMissingRecord(t *testing.T) {
	c := newCluster(t, intact, intact)
	n := c.nodes[0]
	regiontest.DamageValue(n.rot, "x", damagedX)
	n.subrange().Usage.Keys++
	c.down = []raftimpl.NodeID{2}
	c.scrub(t)
	expect.Equal(t, "the health", n.data.Health(n.subrange()), local.Corrupt)
}
