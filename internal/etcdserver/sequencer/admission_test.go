package sequencer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/regiontest"
	"github.com/hmetcd/hmetcd/internal/multiregion/shipper"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	mib = 1 << 20
	// commitInterval is how often a flow's log commits all that is proposed.
	commitInterval = 20 * time.Millisecond
	// notHeldBack is the longest that a write takes without waiting for credit. The simulator can stall its fetch for 100 ms.
	notHeldBack = 2*commitInterval + 100*time.Millisecond
	// refusalDelay is more than a flow takes to notice a stall and to answer.
	refusalDelay = 300 * time.Millisecond
)

var zeros = make([]byte, mib)

// flow is a pipeline with a real shipper, regions that take their time, and clients. A region has
// the keys that start with its letter, from "a" on.
type flow struct {
	*pipeline
	ledger *ledger.Ledger
	// batchTime is how long a region takes for its next batch. Without one it never answers.
	batchTime   map[byte]time.Duration
	clients     []*client
	largestTail int64
}

// client has one put in flight at a time, and counts how they end.
type client struct {
	key              string
	bytes            int
	request          forwarder.Request
	sent             time.Time
	written, refused int
	longestWait      time.Duration
}

func newFlow(t *testing.T, regions int) *flow {
	var directory []*multiregion.Descriptor
	for i := range regions {
		directory = append(directory, regiontest.Region(multiregion.RegionID(i+1), string(rune('a'+i)), string(rune('b'+i)), 1, 1))
	}
	directory[0].Span.Start, directory[regions-1].Span.End = nil, nil
	f := &flow{pipeline: newPipeline(t), ledger: ledger.NewSeeded(directory, multiregion.FirstWatermark), batchTime: map[byte]time.Duration{}}
	f.log = nil
	f.Start(journal.NewState(), shipper.Start(f.loop, f, f), rand.New(rand.NewPCG(1, 0)))
	loop.Every(f.loop, 40*time.Millisecond, f.Tick)
	loop.Every(f.loop, commitInterval, f.answerClients)
	loop.Every(f.loop, time.Second, func() {
		for _, c := range f.clients {
			f.Receive(c.request)
		}
	})
	return f
}

func (f *flow) Ledger() (*ledger.Ledger, multiregion.Watermark) {
	return f.ledger.Clone(), regiontest.Through(f.view.Revision)
}

func (f *flow) Log(u ledger.Update, applied func()) {
	f.loop.After(commitInterval, func() {
		f.ledger.Apply(u)
		raised := u.(ledger.RaiseWatermark)
		f.ledger.Tail.Drop(raised.Span, raised.Receipt.Through)
		applied()
	})
}

func (f *flow) Send(region *multiregion.Descriptor, _ []byte, done func(multiregion.Result)) {
	if d, answers := f.batchTime['a'+byte(region.ID-1)]; answers {
		f.loop.After(d, func() { done(multiregion.Result{}) })
	}
}

func (f *flow) addClients(n int, key string, bytes int) []*client {
	for range n {
		c := &client{key: key, bytes: bytes}
		f.clients = append(f.clients, c)
		f.sendNext(c)
	}
	return slices.Clone(f.clients[len(f.clients)-n:])
}

// sendNext makes a new key of one that ends with a slash, so that the write is not recalled.
func (f *flow) sendNext(c *client) {
	key := []byte(c.key)
	if key[len(key)-1] == '/' {
		key = fmt.Append(key, f.sequence)
	}
	c.request, c.sent = f.request(mvcc.PutTxn(&pb.PutRequest{Key: key, Value: zeros[:c.bytes]})), f.sim.Now()
	f.Receive(c.request)
}

func (f *flow) answerClients() {
	for _, w := range f.publish() {
		f.ledger.Tail.Add(w)
	}
	f.largestTail = max(f.largestTail, f.ledger.Tail.Memory())
	for _, c := range f.clients {
		c.longestWait = max(c.longestWait, f.sim.Now().Sub(c.sent))
		switch o, decided := f.serial.decider.state.Dedup.Outcome(c.request.ID); {
		case !decided:
			continue
		case o.Err == nil:
			c.written++
		default:
			expect.Error(f.t, o.Err, journal.ErrTooManyRequests)
			c.refused++
		}
		f.sendNext(c)
	}
}

// expectServed requires that each client has written, and has neither been refused nor waited longer than this.
func (f *flow) expectServed(clients []*client, longestWait time.Duration) {
	f.t.Helper()
	for _, c := range clients {
		if c.written == 0 || c.refused > 0 || c.longestWait > longestWait {
			f.t.Fatalf("a client of %d bytes wrote %d times, was refused %d times, and waited up to %v", c.bytes, c.written, c.refused, c.longestWait)
		}
	}
}

func TestClientsAreSlowedAndNeverRefusedWhileARegionTakesBatches(t *testing.T) {
	// With the most clients, each waits for much longer than admissionTimeout.
	for _, clients := range []int{4, 64} {
		f := newFlow(t, 1)
		f.batchTime['a'] = time.Second
		writers := f.addClients(clients, "a/", mib)
		f.sim.Run(5 * time.Second)
		f.batchTime['a'] = admissionTimeout - time.Second
		f.sim.Run(time.Second)
		f.batchTime['a'] = time.Second
		f.sim.Run(15 * time.Second)
		f.expectServed(writers, 20*time.Second)
		if f.largestTail > ledger.TailLimit*3/4 {
			t.Errorf("%d clients made the tail grow to %d MiB", clients, f.largestTail/mib)
		}
	}
}

func TestSmallWritesOvertakeAFloodOfLargeOnes(t *testing.T) {
	f := newFlow(t, 1)
	f.batchTime['a'] = 500 * time.Millisecond
	large := f.addClients(8, "a/", mib)
	f.sim.Run(2 * time.Second)
	small := f.addClients(4, "a/", 100)
	f.sim.Run(5 * time.Second)
	f.expectServed(small, notHeldBack)
	f.expectServed(large, 3*time.Second)
	expect.Equal(t, "the large writes had to wait", large[7].longestWait > 2*notHeldBack, true)
}

func TestAFloodOfSmallWritesDoesNotStarveALargeOne(t *testing.T) {
	// The larger flood waits for longer than fullShareAfter, and so leaves nothing in reserve.
	for _, flood := range []int{100, 1000} {
		f := newFlow(t, 1)
		f.batchTime['a'] = time.Second
		// These are recalled, so they are ready sooner than a write that is fetched.
		small := f.addClients(flood, "a", 32<<10)
		f.sim.Run(3 * time.Second)
		large := f.addClients(1, "a/", mib)
		f.sim.Run(10 * time.Second)
		f.expectServed(large, 7*time.Second)
		f.expectServed(small, 7*time.Second)
	}
}

func TestADeadRegionRefusesOnlyItsOwnWritersAfterTheTimeout(t *testing.T) {
	f := newFlow(t, 2)
	f.batchTime['b'] = 50 * time.Millisecond
	doomed, others := f.addClients(4, "a/", mib), f.addClients(4, "b/", 16<<10)
	refused := f.sim.RunUntil(20*time.Second, func() bool {
		return !slices.ContainsFunc(doomed, func(c *client) bool { return c.refused == 0 })
	})
	expect.Equal(t, "the dead region's writers are all refused", refused, true)
	for _, c := range doomed {
		if c.longestWait < admissionTimeout || c.longestWait > admissionTimeout+refusalDelay {
			t.Errorf("a write was refused after %v", c.longestWait)
		}
	}
	f.expectServed(others, notHeldBack)
}

func TestTheTailStaysBoundedWithManyDeadRegions(t *testing.T) {
	const dead = 20
	f := newFlow(t, dead+1)
	f.batchTime['a'+dead] = 50 * time.Millisecond
	for i := range dead {
		f.addClients(1, fmt.Sprintf("%c/", 'a'+i), mib)
	}
	others := f.addClients(4, fmt.Sprintf("%c/", 'a'+dead), 1<<10)
	f.sim.Run(15 * time.Second)
	if f.largestTail > 2*ledger.TailLimit {
		t.Errorf("the tail grew to %d MiB", f.largestTail/mib)
	}
	for _, c := range f.clients[:dead] {
		expect.Equal(t, "a dead region's writer is refused", c.refused > 0, true)
	}
	f.expectServed(others, time.Second)
}
