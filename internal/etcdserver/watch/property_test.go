package watch

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// The seed fixes what is written and asked. Goroutines still interleave freely.
func TestWatchersSeeExactlyTheirHistory(t *testing.T) {
	var met coverage
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			scripted(t, func(m *member) { runTrial(m, rand.New(rand.NewPCG(seed, 0)), &met) })
		})
	}
	if min(met.overflows, met.compactions, met.fragments, met.progress, met.events) == 0 {
		t.Errorf("some cases were never reached: %+v", met)
	}
}

type coverage struct{ overflows, compactions, fragments, progress, events int }

var largePut = "=" + strings.Repeat("x", maxQueueBytes/6)

func runTrial(m *member, random *rand.Rand, met *coverage) {
	var reads atomic.Int64
	m.batchRevisions = 1 + mvcc.Revision(random.IntN(30))
	m.beforeRead = func([]byte) error {
		if reads.Add(1)%97 == 0 {
			return errUnavailable
		}
		return nil
	}
	var observers []*observer
	for range 3 {
		s := m.connect(Options{FragmentBytes: 60, ProgressInterval: time.Second})
		observers = append(observers, &observer{client: s, m: m, met: met, watches: map[int64]*observed{}})
	}
	for range 400 {
		o := observers[random.IntN(len(observers))]
		switch n := random.IntN(100); {
		case n < 50:
			change := m.record(randomOperations(m, random)...)
			if n == 0 {
				m.hub.Reset(change.Revision, m.compacted)
			} else {
				m.hub.Publish([]mvcc.Change{change})
			}
		case n < 51:
			m.mu.Lock()
			m.forgotten = m.compacted
			m.mu.Unlock()
			m.compact(m.compacted + mvcc.Revision(random.Int64N(int64(m.revision()-m.compacted)+1)))
		case n < 56:
			o.createRandom(random)
		case n < 57:
			o.cancelWatch(random.Int64N(8))
		case n < 62:
			o.askProgress()
		case n < 66:
			time.Sleep(300 * time.Millisecond)
		case o != observers[0] || n == 99:
			o.receive(random.IntN(60))
		}
		m.hub.mu.Lock()
		for sub := range m.hub.synced.all {
			if sub.queue.full() {
				met.overflows++
			}
		}
		m.hub.mu.Unlock()
	}
	for _, o := range observers {
		o.finish()
	}
}

func randomOperations(m *member, random *rand.Rand) (operations []string) {
	for _, i := range random.Perm(5)[:1+random.IntN(3)] {
		key := []string{"a", "aa", "ab", "b", "c"}[i]
		_, exists := m.latest[key]
		switch n := random.IntN(60); {
		case n < 15 && exists:
			operations = append(operations, "-"+key)
		case n > 57:
			operations = append(operations, key+largePut)
		default:
			operations = append(operations, fmt.Sprint(key, "=", n))
		}
	}
	return operations
}

// observer checks each response of a stream against the member's history.
type observer struct {
	*client
	m          *member
	met        *coverage
	unanswered []*create
	watches    map[int64]*observed
	fragments  *pb.WatchResponse
}

type observed struct {
	*create
	next mvcc.Revision
	// startCompacted is whether the compaction point had reached its start when it was answered.
	startCompacted bool
}

func (o *observer) createRandom(random *rand.Rand) {
	request := &create{
		Key: [][]byte{a, b}[random.IntN(2)], PrevKv: random.IntN(2) == 0,
		Fragment: random.IntN(2) == 0, ProgressNotify: random.IntN(2) == 0,
		Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_FilterType(random.IntN(6))},
	}
	request.RangeEnd = [][]byte{nil, prefixEnd(request.Key), c, noEnd}[random.IntN(4)]
	if random.IntN(3) > 0 {
		request.StartRevision = 1 + random.Int64N(int64(o.m.revision())+10)
	}
	o.unanswered = append(o.unanswered, request)
	o.create(request)
}

func (o *observer) receive(limit int) {
	for range limit {
		synctest.Wait()
		select {
		case response := <-o.responses:
			o.check(response)
		default:
			return
		}
	}
}

// finish waits, in the bubble's time, until every remaining watch has all its events.
func (o *observer) finish() {
	for range 100 {
		for _, response := range o.read() {
			o.check(response)
		}
		time.Sleep(retryPause)
	}
	if len(o.unanswered) > 0 {
		o.t.Fatalf("%d creates got no answer", len(o.unanswered))
	}
	for _, w := range o.watches {
		o.advance(w, o.m.revision(), nil)
	}
}

func (o *observer) check(r *pb.WatchResponse) {
	if o.fragments != nil {
		if r.WatchId != o.fragments.WatchId {
			o.t.Fatalf("%s came between fragments", show(r))
		}
		r.Events, o.fragments = append(o.fragments.Events, r.Events...), nil
	}
	w, header := o.watches[r.WatchId], mvcc.Revision(r.Header.Revision)
	switch {
	case r.Created:
		w, o.unanswered = &observed{create: o.unanswered[0], next: mvcc.Revision(o.unanswered[0].StartRevision)}, o.unanswered[1:]
		w.startCompacted = w.next <= o.m.compacted
		if w.next == 0 {
			w.next = header + 1
		}
		o.watches[r.WatchId] = w
	case r.Canceled:
		if r.CompactRevision != 0 {
			o.met.compactions++
			if at := mvcc.Revision(r.CompactRevision); at <= w.next || at > o.m.compacted+1 {
				o.t.Fatalf("%s, for a watch at %d and a store compacted at %d", show(r), w.next, o.m.compacted)
			}
		}
		delete(o.watches, r.WatchId)
	case r.WatchId == noID:
		o.met.progress++
		for _, w := range o.watches {
			o.advance(w, header, nil)
		}
	case w == nil || r.Fragment && !w.Fragment:
		o.t.Fatalf("nobody asked for %s", show(r))
	case r.Fragment:
		o.met.fragments++
		o.fragments = r
	case len(r.Events) == 0:
		o.advance(w, header, nil)
	default:
		o.met.events++
		o.advance(w, min(header, mvcc.Revision(r.Events[len(r.Events)-1].Kv.ModRevision)), r.Events)
	}
}

// advance checks that got is all that w had coming through a revision.
func (o *observer) advance(w *observed, through mvcc.Revision, got []*mvccpb.Event) {
	for _, kv := range o.m.history(mvcc.SpanOf(w.Key, w.RangeEnd), w.next, through) {
		want, filter := &mvccpb.Event{Kv: expect.Must(kv.Proto())}, pb.WatchCreateRequest_NOPUT
		if kv.Deleted() {
			want.Type, filter = mvccpb.Event_DELETE, pb.WatchCreateRequest_NODELETE
		}
		if w.Filters[0] == filter {
			continue
		}
		leftOut := w.startCompacted && int64(kv.Modified) == w.StartRevision && len(got) > 0 && got[0].PrevKv == nil
		if previous, ok := o.m.replaced[version{string(kv.Key), kv.Modified}]; ok && w.PrevKv && !leftOut {
			want.PrevKv = expect.Must(previous.Proto())
		}
		if len(got) == 0 || !proto.Equal(got[0], want) {
			o.t.Fatalf("watch %v missed revision %d of %s", w.create, kv.Modified, kv.Key)
		}
		got = got[1:]
	}
	if len(got) > 0 {
		o.t.Fatalf("watch %v got revision %d of %s out of turn", w.create, got[0].Kv.ModRevision, got[0].Kv.Key)
	}
	w.next = max(w.next, through+1)
}
