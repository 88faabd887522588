package sequencer

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simloop"
)

// pipeline is a whole Sequencer on a simulated loop, over regions that start with no keys.
// It is the sequencer's Log and Tail too, and commits nothing until commit.
type pipeline struct {
	*Sequencer
	t        *testing.T
	sim      *simloop.Simulator
	loop     loop.Loop
	view     journal.View
	sequence journal.Sequence

	// entries has a letter for each proposed entry: m if it changes the members, and otherwise e.
	entries string
	// log has the entries' bytes, unless a test has set it to nil.
	log []byte
	// committed has the writes through the view's revision, and reads counts the keys that were read from it.
	committed *mvcc.Tail
	reads     int
	// These are the faults that a test may set. A missing key's region has no replica that answers.
	logIsClosed, tailIsFull      bool
	missingLocally, missingAtAll string
}

// partialReader counts its reads, and fails for one key.
type partialReader struct {
	mvcc.Reader
	missing string
	reads   *int
}

func (r partialReader) Get(key []byte, at mvcc.Revision, detail mvcc.Detail) (mvcc.KeyValue, bool, error) {
	if *r.reads++; string(key) == r.missing {
		return mvcc.KeyValue{}, false, multiregion.ErrUnavailable
	}
	return r.Reader.Get(key, at, detail)
}

func newPipeline(t *testing.T) *pipeline {
	p := &pipeline{t: t, log: []byte{}, committed: mvcc.NewTail(), sim: simloop.New(rand.New(rand.NewPCG(1, 0)))}
	p.loop = p.sim.NewLoop()
	p.view.Summary = journal.NewState().Summary
	p.Sequencer = New(Config{
		Loop: p.loop, ElectionTimeout: time.Second, Log: p,
		View: func() *journal.View { return new(p.view) },
		Readers: Readers{
			Local:   func(*journal.View) mvcc.Reader { return partialReader{p.keys(), p.missingLocally, &p.reads} },
			AnyNode: func(*journal.View) mvcc.Reader { return partialReader{p.keys(), p.missingAtAll, &p.reads} },
		},
		Fail: func(err error) { t.Fatal(err) },
	})
	return p
}

func (p *pipeline) keys() mvcc.Reader { return &mvcc.Overlay{Tail: p.committed, Base: &mvcc.Fetched{}} }

func (p *pipeline) start(committed *journal.State) *pipeline {
	p.Start(committed, p, rand.New(rand.NewPCG(1, 0)))
	loop.Every(p.loop, 40*time.Millisecond, p.Tick)
	return p
}

// Credit is that of a tail which is empty, or else full and taken by no region.
func (p *pipeline) Credit(func(mvcc.Span) bool) multiregion.Credit {
	if p.tailIsFull {
		return multiregion.Credit{Limit: 1 << 30}
	}
	return multiregion.Credit{Limit: 1 << 30, Left: 1 << 30}
}

func (p *pipeline) Spend(int64, func(mvcc.Span) bool) {}

func (p *pipeline) Propose(data []byte) (raftimpl.Position, error) { return p.propose("e", data) }
func (p *pipeline) ProposeMembership(data []byte) (raftimpl.Position, error) {
	return p.propose("m", data)
}

func (p *pipeline) propose(letter string, data []byte) (raftimpl.Position, error) {
	if p.logIsClosed {
		return raftimpl.Position{}, errors.New("leadership is being transferred")
	}
	if p.entries += letter; p.log != nil {
		p.log = append(p.log, data...)
	}
	return raftimpl.Position{Index: raftimpl.Index(len(p.entries))}, nil
}

// settle lets the jobs that are under way, and a few ticks, run.
func (p *pipeline) settle() { p.sim.Run(200 * time.Millisecond) }

// publish reports all proposed entries as applied, and puts all decided writes into the view. It returns the new ones.
func (p *pipeline) publish() (writes []*mvcc.Write) {
	for w := range p.serial.decider.recent.Writes(mvcc.Span{}) {
		if w.Modified > p.view.Revision {
			p.committed.Add(w)
			writes = append(writes, w)
		}
	}
	p.view.Applied.Index, p.view.Revision = raftimpl.Index(len(p.entries)), p.serial.decider.state.Revision
	p.Applied()
	return writes
}

func (p *pipeline) commit() {
	p.publish()
	p.settle()
}

func (p *pipeline) request(body proto.Message) forwarder.Request {
	p.sequence++
	return forwarder.Request{ID: journal.RequestID{Sender: journal.Sender{Member: 1, Boot: 1}, Sequence: p.sequence}, OldestPending: 1, Body: body}
}

func (p *pipeline) send(body proto.Message) forwarder.Request {
	req := p.request(body)
	p.Receive(req)
	p.settle()
	return req
}

// expectOutcome takes "waiting", "ok" or the text of an error.
func (p *pipeline) expectOutcome(what string, req forwarder.Request, want string) {
	p.t.Helper()
	state, _ := p.State()
	got := "waiting"
	if o, decided := state.Dedup.Outcome(req.ID); decided && o.Err != nil {
		got = o.Err.Error()
	} else if decided {
		got = "ok"
	}
	expect.Equal(p.t, what, got, want)
}

func TestRequestsWaitForTheStartAndResendsAreDecidedOnce(t *testing.T) {
	p := newPipeline(t)
	write := p.send(put("k", "", 0))
	p.Receive(write)
	_, available := p.State()
	expect.Equal(t, "the state is available before the start", available, false)
	expect.Equal(t, "the request is known", p.Has(write.ID), true)

	p.start(journal.NewState()).settle()
	p.expectOutcome("the write", write, "ok")
	p.Receive(write)
	p.settle()
	state, _ := p.State()
	expect.Equal(t, "the revision", state.Revision, mvcc.FirstRevision+1)
	expect.Equal(t, "entries", p.entries, "e")
	expect.Equal(t, "the request is still known", p.Has(write.ID), false)
}

func TestRecordsShareAnEntryWhileTwoAreUnderWay(t *testing.T) {
	p := newPipeline(t).start(journal.NewState())
	for range 5 {
		p.expectOutcome("a write", p.send(put("k", "", 0)), "ok")
	}
	expect.Equal(t, "entries before any commit", p.entries, "ee")
	p.commit()
	expect.Equal(t, "entries after the commit", p.entries, "eee")
	p.commit()
	expect.Equal(t, "entries after the next commit", p.entries, "eee")
}

func TestEntriesKeepTheirOrderWhileRaftTakesNone(t *testing.T) {
	p := newPipeline(t).start(journal.NewState())
	p.logIsClosed = true
	applied := false
	p.send(put("k", "", 0))
	p.Submit(Decision{Decide: Always(journal.Member{ID: 2}), Applied: func() { applied = true }})
	p.send(put("k", "", 0))

	p.logIsClosed = false
	p.commit()
	expect.Equal(t, "entries", p.entries, "em")
	expect.Equal(t, "the callback ran before the commit", applied, false)
	p.commit()
	expect.Equal(t, "the callback ran after the commit", applied, true)
	expect.Equal(t, "entries", p.entries, "eme")
}

func TestAFullTailHoldsBackOnlyWritesToKeys(t *testing.T) {
	p := newPipeline(t).start(journal.NewState())
	p.tailIsFull = true
	resent, abandoned := p.send(put("a", "", 0)), p.send(put("b", "", 0))
	p.expectOutcome("a grant", p.send(&pb.LeaseGrantRequest{TTL: 5}), "ok")
	for range admissionTimeout / time.Second {
		p.expectOutcome("a write before the timeout", resent, "waiting")
		p.Receive(resent)
		p.sim.Run(time.Second)
	}
	p.expectOutcome("a write after the timeout", resent, journal.ErrTooManyRequests.Error())
	expect.Equal(t, "a write that was never resent is kept", p.Has(abandoned.ID), false)

	late := p.send(put("c", "", 0))
	p.tailIsFull = false
	p.settle()
	p.expectOutcome("a write once there is room", late, "ok")
	p.expectOutcome("the write that was never resent", abandoned, "waiting")
}

func TestAHeavyWriteWaitsForTheLogAndSmallOnesPassIt(t *testing.T) {
	p := newPipeline(t).start(journal.NewState())
	value := strings.Repeat("v", 1<<20)
	for i := range logCredit / 2 / len(value) {
		p.expectOutcome("a heavy write within the bound", p.send(put(fmt.Sprint(i), value, 0)), "ok")
	}
	// The reserve shrinks while a write waits, by less than two of these values in the time that this test takes.
	p.send(put("into the reserve", value+value, 0))
	heavy := p.send(put("heavy", value, 0))
	p.expectOutcome("a small write", p.send(put("small", "", 0)), "ok")
	p.expectOutcome("a heavy write beyond the bound", heavy, "waiting")
	p.commit()
	p.expectOutcome("that write after a commit", heavy, "ok")
}

func TestAnUnavailableRegionDelaysOnlyItsOwnWrites(t *testing.T) {
	p := newPipeline(t).start(journal.NewState())
	p.missingLocally, p.missingAtAll = "far", "far"
	far, near := p.request(put("far", "", 0)), p.request(put("near", "", 0))
	p.Receive(far)
	p.Receive(near)
	p.settle()
	p.expectOutcome("the write to the region that answers", near, "ok")
	p.expectOutcome("the write to the other region", far, "waiting")
	p.missingAtAll = ""
	p.settle()
	p.expectOutcome("that write once another node answers", far, "ok")
}

func TestALargeRevocationIsDecidedInAJobAndLetsSmallWritesIntoAFullTail(t *testing.T) {
	committed := journal.NewState()
	committed.Leases.Renew(1, 60)
	for i := range maxKeysPerStep + 1 {
		committed.Leases.Attach(lease.Key{Lease: 1, Key: fmt.Append(nil, i), Size: 9})
	}
	p := newPipeline(t).start(committed)
	p.tailIsFull = true
	revoke := p.request(&pb.LeaseRevokeRequest{ID: 1})
	p.Receive(revoke)
	inJob := p.sim.RunUntil(time.Second, func() bool {
		_, available := p.State()
		return !available
	})
	expect.Equal(t, "a job took the decider", inJob, true)
	p.expectOutcome("a small write", p.send(put("k", "", 0)), "ok")
	p.expectOutcome("the revocation", revoke, "ok")
	p.expectOutcome("a write beyond the allowance", p.send(put("k", strings.Repeat("v", 1<<20), 0)), "waiting")
	expect.Equal(t, "the committed state still has the lease", committed.Leases.Exists(1), true)
}

func TestAStoppedSequencerProposesNothing(t *testing.T) {
	p := newPipeline(t).start(journal.NewState())
	p.Receive(p.request(put("k", "", 0)))
	p.Submit(Decision{Decide: Always(journal.Renew{Lease: 1, TTL: 5})})
	p.Stop()
	p.settle()
	expect.Equal(t, "entries", p.entries, "")
}
