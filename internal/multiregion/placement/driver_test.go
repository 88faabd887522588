package placement

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func TestSplitReservesItsIDFirst(t *testing.T) {
	f := newFixture(t)
	var o outcome
	f.driver.Split([]byte("g"), o.done)
	f.expect(time.Second, "reserve 3; Split 1")
	o.expect(t, nil)
	if events := f.driver.Events(); len(events) != 1 || events[0].Kind != multiregion.EventSplit || events[0].Region != 1 || events[0].Other != 3 {
		t.Errorf("the events are %+v", events)
	}

	answer[multiregion.Split](f, multiregion.ResultUndecided)
	f.driver.Split([]byte("c"), o.done)
	f.expect(splitTimeout+time.Second, "reserve 4; Split 1")
	o.expect(t, nil, multiregion.ErrInterrupted)

	// Region 4 may still come to exist, so a new leader must not use its ID.
	f.driver.Stop()
	f.startDriver()
	f.driver.Split([]byte("x"), o.done)
	f.expect(time.Second, "reserve 5; Split 2")
}

func TestASplitWhoseAnswerIsLostStillSucceeds(t *testing.T) {
	f := newFixture(t)
	f.intercept = func(c multiregion.Command, done func(multiregion.Result)) bool {
		f.apply(1, c)
		answer[multiregion.Split](f, multiregion.ResultRefused)
		f.After(time.Second, func() { done(multiregion.Result{Code: multiregion.ResultUndecided}) })
		return true
	}
	var o outcome
	f.driver.Split([]byte("g"), o.done)
	f.Run(2 * time.Second)
	o.expect(t, nil)
}

func TestAnIndivisibleRegionIsTriedAgainOnlyWhenItGrows(t *testing.T) {
	f := newFixture(t)
	answer[multiregion.Split](f, multiregion.ResultIndivisible)
	f.nodes[4].down = true
	f.bytes = 2000
	f.expect(10*time.Second, "reserve 3; Split 1; reserve 4; Split 2")
	f.bytes = 3000
	f.expect(10*time.Second, "reserve 5; Split 1; reserve 6; Split 2")
}

func TestChangesOfReplicasGoOneAtATime(t *testing.T) {
	for _, c := range []struct {
		name             string
		voters, learners nodeIDs
		wanted           multiregion.Layout
		dead             raftimpl.NodeID
		want             string
	}{
		{"a move", nodeIDs{1, 2, 3}, nil, multiregion.Layout{Voters: nodeIDs{1, 2, 4}}, 0, "{[1 2 3] [4]} {[1 2 3 4] []} {[1 2 4] []}"},
		{"a learner stays one", nodeIDs{1}, nil, multiregion.Layout{Voters: nodeIDs{1}, Learners: nodeIDs{2}}, 0, "{[1] [2]}"},
		{"a stray learner goes first", nodeIDs{1}, nodeIDs{5}, multiregion.Layout{Voters: nodeIDs{1, 2}}, 0, "{[1] []} {[1] [2]} {[1 2] []}"},
		{"a dead voter goes first", nodeIDs{1, 2, 3}, nil, multiregion.Layout{Voters: nodeIDs{1}}, 3, "{[1 2] []} {[1] []}"},
		{"two moves", nodeIDs{1, 2}, nil, multiregion.Layout{Voters: nodeIDs{3, 4}}, 0, "{[1 2] [3]} {[1 2 3] []} {[2 3] []} {[2 3] [4]} {[2 3 4] []} {[3 4] []}"},
	} {
		d := regiontest.Region(1, "", "", 1, c.voters...)
		d.Members.Learners = regiontest.Region(1, "", "", 1, c.learners...).Members.Voters
		var steps []string
		for !d.HasLayout(c.wanted) && len(steps) < 10 {
			change := nextChange(d, c.wanted, func(id raftimpl.NodeID) bool { return id != c.dead })
			for _, id := range change.Members.Learners {
				if !d.IsOn(id.Node) && uint64(id.Serial) != d.Epoch.ConfVer+1 {
					t.Errorf("%s: a replica gets the serial %d after ConfVer %d", c.name, id.Serial, d.Epoch.ConfVer)
				}
			}
			d.Members = change.Members
			d.Epoch.ConfVer++
			steps = append(steps, fmt.Sprint(d.Layout()))
		}
		if got := strings.Join(steps, " "); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestAMoveGivesUp(t *testing.T) {
	for name, obstacle := range map[string]func(*fixture){
		"its destination dies": func(f *fixture) { f.nodes[4].down = true },
		"it makes no progress": func(f *fixture) { f.Run(moveTimeout) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			answer[multiregion.ChangeReplicas](f, multiregion.ResultUndecided)
			var o outcome
			f.driver.Move(1, 3, 4, o.done)
			f.Run(10 * time.Second)
			o.expect(t)
			obstacle(f)
			f.Run(time.Second)
			o.expect(t, multiregion.ErrInterrupted)
		})
	}
}

func TestAnOperatorsImpossibleRequestsChangeNothing(t *testing.T) {
	addStore := func(name string, urls ...string) func(*fixture, func(error)) {
		return func(f *fixture, done func(error)) {
			f.driver.AddStore(name, urls, func(_ raftimpl.NodeID, err error) { done(err) })
		}
	}
	for want, request := range map[string]func(*fixture, func(error)){
		"key to split at is empty":     func(f *fixture, done func(error)) { f.driver.Split(nil, done) },
		"already starts at that key":   func(f *fixture, done func(error)) { f.driver.Split([]byte("m"), done) },
		"there is no region 7":         func(f *fixture, done func(error)) { f.driver.Merge(1, 7, done) },
		"cannot merge into itself":     func(f *fixture, done func(error)) { f.driver.Merge(1, 1, done) },
		"has no replica on node 4":     func(f *fixture, done func(error)) { f.driver.Move(1, 4, 3, done) },
		"already has a replica":        func(f *fixture, done func(error)) { f.driver.Move(1, 3, 2, done) },
		"there is no node 7":           func(f *fixture, done func(error)) { f.driver.Move(1, 3, 7, done) },
		"there is no store 7":          func(f *fixture, done func(error)) { f.driver.RemoveStore(7, done) },
		"is a member, not a store":     func(f *fixture, done func(error)) { f.driver.RemoveStore(4, done) },
		"needs a name and a peer URL":  addStore("s1"),
		"node 2 is already named":      addStore("m2", "url"),
		"node 2 already has the peer ": addStore("s1", "url", "url2"),
		"would split again": func(f *fixture, done func(error)) {
			f.nodes[4].down = true
			f.bytes = 600
			f.Run(time.Second)
			f.driver.Merge(1, 2, done)
		},
		"node 4 is not running": func(f *fixture, done func(error)) {
			f.nodes[4].down = true
			f.Run(time.Second)
			f.driver.Move(1, 3, 4, done)
		},
	} {
		f := newFixture(t)
		var o outcome
		request(f, o.done)
		f.expect(time.Second, "")
		var refusal multiregion.Refusal
		if len(o) != 1 || !errors.As(o[0], &refusal) || !strings.Contains(string(refusal), want) {
			t.Errorf("got %v, want a refusal with %q", o, want)
		}
	}
}

func TestRequestsWaitForABusyRegionOrANewDriver(t *testing.T) {
	f := newFixture(t)
	f.merge()
	var o outcome
	f.driver.Split([]byte("g"), o.done)
	f.driver.Move(2, 3, 4, o.done)
	o.expect(t, multiregion.ErrBusy, multiregion.ErrBusy)

	f.driver.Stop()
	f.startDriver()
	if _, err := f.driver.Regions(); !errors.Is(err, multiregion.ErrBusy) {
		t.Errorf("a driver that has heard from no node lists the regions: %v", err)
	}
}

func TestAStoresLife(t *testing.T) {
	f := newFixture(t)
	var store raftimpl.NodeID
	var o outcome
	f.driver.AddStore("s1", []string{"url"}, func(id raftimpl.NodeID, err error) {
		store = id
		o.done(err)
	})
	f.Run(time.Second)
	if stores := f.ledger.Stores(); len(stores) != 1 || stores[0].ID != store || stores[0].Stage != ledger.StoreAdded {
		t.Fatalf("the stores are %+v", stores)
	}
	f.startNode(store)
	f.Run(2 * time.Second)
	f.driver.Move(1, 3, store, o.done)
	f.Run(time.Second)
	o.expect(t, nil, nil)
	if !f.regions[1].IsOn(store) {
		t.Fatal("the region did not move to the store")
	}

	f.driver.RemoveStore(store, o.done)
	f.Run(2 * time.Second)
	o.expect(t, nil, nil, nil)
	if d := f.regions[1]; d.IsOn(store) || len(d.Voters()) != 3 || f.ledger.StoreCount() != 0 {
		t.Errorf("the region is on %v, and the stores are %+v", d.Layout(), f.ledger.Stores())
	}
	if listed := f.nodes[store].poll.Nodes; len(listed) != len(f.members) {
		t.Errorf("the store's last poll lists %+v", listed)
	}
}

func TestAPartialReplyIsTakenOnlyInSequence(t *testing.T) {
	n := &plan.Node{}
	p := &poller{links: map[raftimpl.NodeID]*link{n.ID: {}}}
	present := func(id multiregion.RegionID) []multiregion.Report { return []multiregion.Report{{ID: id, Serial: 1}} }
	for _, step := range []struct {
		name  string
		reply multiregion.PollReply
		want  []multiregion.RegionID
	}{
		{"partial, before any full one", multiregion.PollReply{Sequence: 1, Reports: present(9)}, nil},
		{"full", multiregion.PollReply{Sequence: 5, Full: true, Reports: present(1)}, []multiregion.RegionID{1}},
		{"the next", multiregion.PollReply{Sequence: 6, Reports: present(2)}, []multiregion.RegionID{1, 2}},
		{"after a lost one", multiregion.PollReply{Sequence: 8, Reports: present(9)}, []multiregion.RegionID{1, 2}},
		{"a removal", multiregion.PollReply{Sequence: 7, Reports: []multiregion.Report{{ID: 1}}}, []multiregion.RegionID{2}},
		{"full again", multiregion.PollReply{Sequence: 20, Full: true, Reports: present(3)}, []multiregion.RegionID{3}},
	} {
		p.takeReply(n, step.reply)
		if got := slices.Sorted(maps.Keys(n.Reports)); !slices.Equal(got, step.want) {
			t.Fatalf("%s: the node has the regions %v, want %v", step.name, got, step.want)
		}
	}
}

func TestShortNodesPauseUnlessAQuorumNeedsThem(t *testing.T) {
	f := newFixture(t)
	// The journal can do without any two of five.
	f.members = append(f.members, multiregion.Member{Address: multiregion.Address{ID: 5}})
	f.startNode(5)
	expect := func(alarms nodeIDs, mayPause bool) {
		t.Helper()
		f.onSpace()
		if !slices.Equal(f.alarms, alarms) {
			t.Fatalf("NOSPACE is raised for %v, want %v", f.alarms, alarms)
		}
		f.Run(10 * time.Millisecond)
		if got := f.nodes[3].notice.MayPause; got != mayPause || f.nodes[1].notice.MayPause {
			t.Fatalf("node 3 may pause: %v; node 1: %v", got, f.nodes[1].notice.MayPause)
		}
	}
	f.nodes[3].space, f.nodes[4].space = raftimpl.SpaceShort, raftimpl.SpaceShort
	expect(nil, true)

	// A region comes to have two of its three voters on the short nodes.
	moved := regiontest.Region(2, "m", "", 3, 1, 3, 4)
	f.regions[2] = moved
	f.ledger.Apply(ledger.UpdateDirectory{moved})
	expect(nodeIDs{3, 4}, false)

	f.nodes[4].space = raftimpl.SpaceReturning
	expect(nodeIDs{3, 4}, false)
	f.nodes[4].space = raftimpl.SpaceAmple
	expect(nil, true)
}

func TestTheFormatRisesOnceEveryNodeCanReadIt(t *testing.T) {
	f := newFixture(t)
	var readable wire.Writer
	readable.Uint(uint64(wire.LatestFormat))
	for _, m := range f.members {
		if f.format != wire.Format1 {
			t.Fatalf("the format rose before node %v had spoken", m.ID)
		}
		f.nodes[m.ID].network.Send(1, channel.Format, readable)
		f.Run(time.Second)
	}
	if got := f.nodes[2].notice.Format; got != wire.LatestFormat {
		t.Errorf("the notices have the format %d", got)
	}
}

func TestOnlyTheLastEventsAreKept(t *testing.T) {
	var l eventLog
	for id := range multiregion.RegionID(keptEvents + 5) {
		l.add(multiregion.Event{Kind: multiregion.EventMove, Region: id})
	}
	if len(l.recent) != keptEvents || l.recent[0].Region != 5 || l.counts.Moves != keptEvents+5 {
		t.Errorf("%d events from %d on, of %d", len(l.recent), l.recent[0].Region, l.counts.Moves)
	}
}
