package replica

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire/wiretest"
)

func TestBatchesMayRepeatButLeaveNoGap(t *testing.T) {
	c, d, h := newCluster(t), firstRegion(), regiontest.NewHistory("a=2 b=3 a=4 -b c=6")
	c.ship(d, h, 1, 3, done)
	c.ship(d, h, 4, 6, refused)
	c.ship(regiontest.Region(1, "", "", 2), h, 3, 6, refused)
	c.expect(c.founders(), "1[,)", "a=2 b=3")

	c.ship(d, h, 1, 5, done)
	c.ship(d, h, 1, 3, done)
	c.expect(c.founders(), "1[,)", "a=4")
	c.expect(c.nodes[3:], "", "")
	// Each of the three puts has two bytes, and the deletion has one.
	if rp := c.nodes[0].set.Reports()[0]; rp.Keys != 1 || rp.Bytes != 7 {
		t.Errorf("the region has %d keys and %d bytes", rp.Keys, rp.Bytes)
	}
}

func TestOnlyTheLeaderTakesCommandsAndOnlyWellFormedOnes(t *testing.T) {
	c := newCluster(t)
	c.Run(settleTime)
	command := multiregion.EncodeCommand(multiregion.PrepareMerge{Merge: 1, Epoch: firstRegion().Epoch})
	if res := c.sendTo(c.follower(1), 1, command); res.Code != multiregion.ResultNotLeader || res.Leader != c.leader(1).ID {
		t.Errorf("a follower answers %+v", res)
	}
	if res := c.sendTo(c.leader(1), 1, command[:2]); res.Code != refused {
		t.Errorf("half a command gets %+v", res)
	}
}

func TestSplit(t *testing.T) {
	c, d, h := newCluster(t), firstRegion(), regiontest.NewHistory("a=2 b=3 x=4 y=5 a=6 x=7")
	c.ship(d, h, 1, 2, done)
	c.send(1, multiregion.Split{Epoch: d.Epoch, Child: 2}, multiregion.ResultIndivisible)
	c.ship(d, h, 2, 5, done)
	left, right := c.split(d, "", 2)
	c.expect(c.founders(), "1[,x) 2[x,)", "a=2 b=3 x=4 y=5")

	c.send(1, multiregion.Split{Epoch: d.Epoch, Key: []byte("b"), Child: 3}, refused)
	c.send(1, multiregion.Split{Epoch: left.Epoch, Key: []byte("y"), Child: 3}, refused)
	c.send(2, multiregion.Split{Epoch: right.Epoch, Key: []byte("x"), Child: 3}, refused)
	c.ship(d, h, 5, 7, refused)
	c.ship(right, h, 5, 7, done)
	c.expect(c.founders(), "1[,x) 2[x,)", "a=2 b=3 x=7 y=5")
}

func TestAPowerCutLosesNothingThatWasCommitted(t *testing.T) {
	for _, wait := range []time.Duration{0, settleTime} {
		c, h := newCluster(t), regiontest.NewHistory("a=2 x=3 x=4")
		c.ship(firstRegion(), h, 1, 3, done)
		_, right := c.split(firstRegion(), "m", 2)
		c.ship(right, h, 3, 4, done)
		c.Run(wait)
		c.restartAll()
		c.expect(c.founders(), "1[,m) 2[m,)", "a=2 x=4")
	}
}

func TestAChildThatHasVotedGetsItsStateFromTheSplit(t *testing.T) {
	c, h := newCluster(t), regiontest.NewHistory("a=2 x=3 x=4")
	c.ship(firstRegion(), h, 1, 3, done)
	late := c.follower(1)
	late.noRoom = errors.New("no snapshots")
	late.set.Obey(multiregion.Order{Kind: multiregion.OrderStartReplica, Region: 2, Serial: 1})
	c.expect([]*node{late}, "1[,) 2?", "a=2 x=3")
	_, right := c.split(firstRegion(), "m", 2)
	c.ship(right, h, 3, 4, done)
	c.expect(c.founders(), "1[,m) 2[m,)", "a=2 x=4")
}

func TestReportsHaveOnlyWhatHasChanged(t *testing.T) {
	c, h := newCluster(t), regiontest.NewHistory("x=2")
	_, right := c.split(firstRegion(), "m", 2)
	n := c.leader(1)
	if rp := n.set.Reports()[0]; rp.Durable {
		t.Error("a region is durable before its split is flushed")
	}
	c.Run(settleTime)
	if all := n.set.TakeReports(true); len(all) != 2 || !all[0].Durable || !all[1].Durable || !all[0].Leads {
		t.Fatalf("all the reports are %+v", all)
	}
	c.Run(settleTime)
	if idle := n.set.TakeReports(false); len(idle) > 0 {
		t.Errorf("idle regions report %+v", idle)
	}
	c.ship(right, h, 1, 2, done)
	c.Run(settleTime)
	if changed := n.set.TakeReports(false); len(changed) != 1 || changed[0].ID != 2 || changed[0].Keys != 1 {
		t.Errorf("after a batch, the reports are %+v", changed)
	}
}

func someState() *state {
	d := regiontest.Region(7, "a", "m", 3, 1, 2)
	return &state{Descriptor: d, serial: 4, applied: raftimpl.Position{Index: 9, Term: 2}, merge: 5, frozen: true, subranges: local.Subranges{{
		StoredSpan: mvcc.StoredSpan{Span: d.Span, Generation: 6},
		Watermark:  multiregion.Watermark{Through: 9, Compacted: 8, SafePoint: 7},
		Usage:      mvcc.Usage{Bytes: 40, Keys: 3, Dead: 10, Garbage: 9},
	}}}
}

func TestStateRoundTrips(t *testing.T) {
	if got, err := decodeState(someState().record().Value); err != nil || !reflect.DeepEqual(got, someState()) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzState(f *testing.F) {
	wiretest.Fuzz(f, func(data []byte) error {
		_, err := decodeState(data)
		return err
	}, someState().record().Value)
}
