package placement

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement/plan"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const mergeTimeout = 3 * time.Second

type nodeIDs = []raftimpl.NodeID

// fixture is all that surrounds a driver: a journal, nodes that answer its polls,
// and regions that do what a command says unless a test steps in. It starts with
// four members, and the regions 1 and 2 on the first three.
type fixture struct {
	*regiontest.World
	t       *testing.T
	service *Service
	driver  *Driver
	ledger  *ledger.Ledger
	members []multiregion.Member

	// regions is the truth, which the nodes report. Each region has the size bytes,
	// which is zero at first, so that the driver has nothing to balance.
	regions map[multiregion.RegionID]*multiregion.Descriptor
	bytes   int64
	nodes   map[raftimpl.NodeID]*fakeNode
	// intercept, if it returns true, has taken over a command.
	intercept func(multiregion.Command, func(multiregion.Result)) bool
	// steps has the commands and the journal's records of operations. A step that is repeated is there once.
	steps   []string
	shipped []multiregion.RegionID

	onSpace func()
	alarms  nodeIDs
	format  wire.Format
}

type fakeNode struct {
	network peer.Network
	down    bool
	space   raftimpl.Space
	notice  multiregion.Notice
	poll    multiregion.Poll
}

func newFixture(t *testing.T) *fixture {
	left, right := regiontest.Region(1, "", "m", 2, 1, 2, 3), regiontest.Region(2, "m", "", 2, 1, 2, 3)
	f := &fixture{
		World: regiontest.NewWorld(), t: t, format: wire.Format1, nodes: map[raftimpl.NodeID]*fakeNode{},
		ledger:  ledger.NewSeeded([]*multiregion.Descriptor{left, right}, multiregion.FirstWatermark),
		regions: map[multiregion.RegionID]*multiregion.Descriptor{1: left, 2: right},
	}
	for _, id := range (nodeIDs{1, 2, 3, 4}) {
		f.members = append(f.members, multiregion.Member{Address: multiregion.Address{ID: id, Name: "m" + id.String(), PeerURLs: []string{"url" + id.String()}}})
		f.startNode(id)
	}
	f.service = NewService(Config{
		Self: 1, Loop: f.NewLoop(), Network: f.nodes[1].network, Heartbeats: f, Router: f, Rand: f.Rand, Logger: regiontest.Logger,
		ElectionTimeout: regiontest.ElectionTimeout,
		Policy:          plan.Policy{SplitBytes: 1000, MergeTimeout: mergeTimeout, Replicas: 3, RebuildDelay: time.Hour},
	})
	f.startDriver()
	f.Run(time.Second)
	return f
}

func (f *fixture) startDriver() {
	f.driver = f.service.StartDriver(1, Journal{f, f, f, f, f}, func(d *multiregion.Descriptor) { f.shipped = append(f.shipped, d.ID) })
}

func (f *fixture) startNode(id raftimpl.NodeID) {
	n := &fakeNode{network: f.Net.Join(id, f.NewLoop())}
	f.nodes[id] = n
	n.network.Handle(channel.Notice, func(_ raftimpl.NodeID, payload []byte) { n.notice, _ = multiregion.DecodeNotice(payload) })
	n.network.Handle(channel.Poll, func(from raftimpl.NodeID, payload []byte) {
		if n.down {
			return
		}
		n.poll, _ = multiregion.DecodePoll(payload)
		reply := multiregion.PollReply{Full: true}
		for _, region := range slices.Sorted(maps.Keys(f.regions)) {
			d := f.regions[region]
			if own, held := d.ReplicaOn(id); held {
				reply.Reports = append(reply.Reports, multiregion.Report{
					ID: d.ID, Serial: own.Serial, Region: d, Applied: 5, Bytes: f.bytes, Keys: 1, Leads: d.Voters()[0] == id, Durable: true,
				})
			}
		}
		n.network.Send(from, channel.Report, reply.Encode())
	})
}

func (f *fixture) note(format string, args ...any) {
	if step := fmt.Sprintf(format, args...); !slices.Contains(f.steps, step) {
		f.steps = append(f.steps, step)
	}
}

// expect lets time pass, in which exactly these steps must be taken, in this order.
func (f *fixture) expect(d time.Duration, want string) {
	f.t.Helper()
	f.Run(d)
	if got := strings.Join(f.steps, "; "); got != want {
		f.t.Fatalf("the steps are %q, want %q", got, want)
	}
	f.steps = nil
}

func (f *fixture) Ledger() (*ledger.Ledger, multiregion.Watermark) {
	return f.ledger.Clone(), multiregion.FirstWatermark
}

func (f *fixture) Log(u ledger.Update, applied func()) {
	f.After(time.Millisecond, func() {
		f.ledger.Apply(u)
		switch u := u.(type) {
		case ledger.Merge:
			f.note("log %s", []string{"open", "commit", "abort", "close"}[u.Stage])
		case ledger.ReserveIDs:
			f.note("reserve %d", u.Region)
		}
		if applied != nil {
			applied()
		}
	})
}

func (f *fixture) Send(to *multiregion.Descriptor, command []byte, done func(multiregion.Result)) {
	c, err := multiregion.DecodeCommand(command)
	if err != nil {
		f.t.Fatal(err)
	}
	f.note("%s %d", reflect.TypeOf(c).Name(), to.ID)
	f.After(time.Millisecond, func() {
		if f.intercept == nil || !f.intercept(c, done) {
			done(multiregion.Result{Regions: f.apply(to.ID, c)})
		}
	})
}

// answer has every command of one type get a code, and have no effect.
func answer[C multiregion.Command](f *fixture, code multiregion.ResultCode) {
	f.intercept = func(c multiregion.Command, done func(multiregion.Result)) bool {
		_, matches := c.(C)
		if matches {
			done(multiregion.Result{Code: code})
		}
		return matches
	}
}

// apply changes the descriptors as a command would. The checks that a real region makes are tested in package replica.
func (f *fixture) apply(id multiregion.RegionID, command multiregion.Command) []*multiregion.Descriptor {
	d := new(*f.regions[id])
	f.regions[id] = d
	switch c := command.(type) {
	case multiregion.Split:
		d.Epoch.Version++
		child := new(*d)
		child.ID, child.Span.Start, d.Span.End = c.Child, c.Key, c.Key
		f.regions[child.ID] = child
		return []*multiregion.Descriptor{d, child}
	case multiregion.ChangeReplicas:
		d.Epoch.ConfVer++
		d.Members = c.Members
	case multiregion.PrepareMerge, multiregion.RollbackMerge:
		d.Epoch.Version++
		d.Since.Index += 10
	case multiregion.CommitMerge:
		source := f.regions[c.Source]
		if c.Prepared != source.Since {
			f.t.Errorf("CommitMerge proves %v, but the source froze at %v", c.Prepared, source.Since)
		}
		d.Span, d.Epoch.Version = mvcc.Span{}, max(d.Epoch.Version, source.Epoch.Version)+1
		delete(f.regions, c.Source)
	}
	return []*multiregion.Descriptor{d}
}

func (f *fixture) Forget(multiregion.RegionID) {}

func (f *fixture) Alive(id raftimpl.NodeID) bool { return f.nodes[id] != nil && !f.nodes[id].down }
func (f *fixture) OnSpace(step func())           { f.onSpace = step }

func (f *fixture) Space(id raftimpl.NodeID) raftimpl.Space {
	if n := f.nodes[id]; n != nil {
		return n.space
	}
	return raftimpl.SpaceAmple
}

func (f *fixture) Members() []multiregion.Member     { return f.members }
func (f *fixture) Joined(m multiregion.Member)       { f.note("joined %v", m.ID) }
func (f *fixture) Drained(id raftimpl.NodeID)        { f.note("drained %v", id) }
func (f *fixture) HandOver(to raftimpl.NodeID)       { f.note("hand over to %v", to) }
func (f *fixture) Corrupt(id raftimpl.NodeID)        { f.note("corrupt %v", id) }
func (f *fixture) Format() wire.Format               { return f.format }
func (f *fixture) Upgrade(to wire.Format, _ nodeIDs) { f.format = to }
func (f *fixture) OutOfSpace() bool                  { return len(f.alarms) > 0 }

func (f *fixture) RaiseShortage(ids nodeIDs) {
	f.alarms = slices.Compact(slices.Sorted(slices.Values(append(f.alarms, ids...))))
}

func (f *fixture) ClearShortage(except nodeIDs) {
	f.alarms = slices.DeleteFunc(f.alarms, func(id raftimpl.NodeID) bool { return !slices.Contains(except, id) })
}

// outcome records how an operation has ended.
type outcome []error

func (o *outcome) done(err error) { *o = append(*o, err) }

// expect checks that the operation has ended once with an error or, if none is given, has not ended.
func (o outcome) expect(t *testing.T, want ...error) {
	t.Helper()
	if !slices.EqualFunc(o, want, errors.Is) {
		t.Fatalf("the outcomes are %v, want %v", o, want)
	}
}
