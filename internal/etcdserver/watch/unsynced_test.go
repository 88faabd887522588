package watch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func expectRevisions(t testing.TB, responses []*pb.WatchResponse, from, through mvcc.Revision) {
	t.Helper()
	for _, response := range responses {
		for _, e := range response.Events {
			if e.Kv.ModRevision != int64(from) {
				t.Fatalf("got revision %d, want %d", e.Kv.ModRevision, from)
			}
			from++
		}
	}
	if from != through+1 {
		t.Fatalf("events stop at %d, want %d", from-1, through)
	}
}

func TestSlowStreamDelaysNobodyAndMissesNothing(t *testing.T) {
	scripted(t, func(m *member) {
		slow, fast := m.connect(Options{}), m.connect(Options{})
		for _, s := range []*client{slow, fast} {
			s.create(&create{Key: a})
			s.read()
		}
		put := "a=" + strings.Repeat("x", maxQueueBytes/8)
		for range 30 {
			m.write(put)
			expectRevisions(m.t, fast.read(), m.revision(), m.revision())
		}
		if m.eventReads != 0 || len(m.hub.synced.all) != 1 {
			m.t.Fatalf("%d reads and %d synced watchers, want 0 and 1", m.eventReads, len(m.hub.synced.all))
		}
		expectRevisions(m.t, slow.read(), 2, 31)
		m.write("a=1")
		slow.expect("#0 @32 32:a=1")
		if m.eventReads != 1 {
			m.t.Errorf("%d reads, want 1", m.eventReads)
		}
	})
}

func TestStalledStreamHoldsBoundedMemory(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	scripted(t, func(m *member) {
		s := m.connect(Options{})
		s.create(&create{Key: a})
		synctest.Wait()
		before := heap()
		for rev := mvcc.Revision(2); rev < 100_000; rev++ {
			journalEntry := []byte("av")
			if rev < 100 {
				journalEntry = append(journalEntry, make([]byte, 1<<20)...)
			}
			kv := mvcc.KeyValue{Key: journalEntry[:1], Value: mvcc.PlainValue(journalEntry[1:2]), Modified: rev, Version: 1}
			m.hub.Publish([]mvcc.Change{{Revision: rev, Writes: []mvcc.Write{{KeyValue: kv}}}})
		}
		if held := heap() - before; held > maxQueueBytes*3/2 {
			m.t.Errorf("the stream holds %d bytes", held)
		}
	})
}

func TestCompactionEndsASlowWatcherAfterWhatWasQueued(t *testing.T) {
	scripted(t, func(m *member) {
		s := m.connect(Options{})
		s.create(&create{Key: a})
		synctest.Wait()
		m.write("a=" + strings.Repeat("x", maxQueueBytes))
		m.write("a=1")
		m.write("a=2")
		m.compact(4)
		s.askProgress()
		s.expect("#0 @1 created", "#0 @2 2:a=xxxx", "#0 @0 canceled compacted 4")
	})
}

func TestWatcherRejoinsUnderConstantWrites(t *testing.T) {
	scripted(t, func(m *member) {
		for range 20 {
			m.write("a=1")
		}
		m.batchRevisions = 5
		m.beforeRead = func([]byte) error {
			if m.eventReads < 100 {
				m.write("a=1")
			}
			return nil
		}
		s := m.connect(Options{})
		s.create(&create{Key: a, StartRevision: 2})
		responses := s.read()
		expectRevisions(m.t, responses, 2, m.revision())
		if m.eventReads != 5 {
			m.t.Errorf("rejoined after %d reads, want 5", m.eventReads)
		}
	})
}

func TestCatchingUpIsFair(t *testing.T) {
	scripted(t, func(m *member) {
		for range 200 {
			m.write("a=1")
		}
		m.write("b=1")
		m.batchRevisions = 1
		s := m.connect(Options{})
		s.create(&create{Key: a, StartRevision: 1})
		s.create(&create{Key: b, StartRevision: 202})
		s.create(&create{Key: c, StartRevision: 203})
		for created := 0; created < 3; {
			// Otherwise the scheduler can keep the next request from reaching the stream at all.
			synctest.Wait()
			if (<-s.responses).Created {
				created++
			}
		}
		m.write("c=1")
		rest := s.read()
		last := rest[len(rest)-1]
		if last.WatchId != 0 || !slices.ContainsFunc(rest, func(r *pb.WatchResponse) bool { return r.WatchId == 2 }) {
			m.t.Errorf("the others waited for the longest history; the last response is %s", show(last))
		}
	})
}

func TestFailingHistoryPausesOnlyItsWatcher(t *testing.T) {
	scripted(t, func(m *member) {
		var healed atomic.Bool
		m.beforeRead = func(key []byte) error {
			if !healed.Load() && bytes.Equal(key, a) {
				return errUnavailable
			}
			return nil
		}
		m.write("a=1", "b=1")
		s := m.connect(Options{})
		s.create(&create{Key: a, PrevKv: true})
		s.create(&create{Key: b, PrevKv: true})
		s.read()
		m.write("a=2", "b=2")
		m.write("a=3")
		s.askProgress()
		s.expect("#1 @3 3:b=2(was 1)")
		time.Sleep(time.Minute)
		s.expect()
		healed.Store(true)
		time.Sleep(retryPause)
		s.expect("#0 @4 3:a=2(was 1) 4:a=3(was 2)")
	})
}

func TestEndOfOneStreamDoesNotSpoilASharedEvent(t *testing.T) {
	m, w := newMember(t), &watcher{prevKV: true}
	m.record("a=1")
	e := newEvent(m.record("a=2").Writes[0].KeyValue)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	m.beforeRead = func([]byte) error { return ended.Err() }
	if _, err := e.proto(ended, m, w); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	m.beforeRead = func([]byte) error { return nil }
	if got, err := e.proto(t.Context(), m, w); err != nil || string(got.PrevKv.Value) != "1" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestReset(t *testing.T) {
	scripted(t, func(m *member) {
		s := m.connect(Options{})
		s.create(&create{Key: a})
		s.create(&create{Key: a, StartRevision: 6})
		s.read()
		m.write("a=1")
		m.record("a=2")
		m.hub.Reset(3, 3)
		s.expect("#0 @2 2:a=1", "#0 @3 3:a=2")
		m.record("a=3")
		m.record("a=4")
		m.hub.Reset(5, 5)
		s.expect("#0 @0 canceled compacted 5")
		m.write("a=5")
		s.expect("#1 @6 6:a=5")
	})
}

func TestServeReturnsWhileSendIsBlocked(t *testing.T) {
	scripted(t, func(m *member) {
		s := m.connect(Options{})
		s.create(&create{Key: a})
		synctest.Wait()
		s.cancel(errUnavailable)
		if err := <-s.served; !errors.Is(err, errUnavailable) {
			m.t.Errorf("Serve returned %v", err)
		}
		synctest.Wait()
		if n := len(m.hub.synced.all); n != 0 {
			m.t.Errorf("%d watchers outlive their stream", n)
		}
	})
}

type failingSend struct{ *client }

func (failingSend) Send(*pb.WatchResponse) error { return errUnavailable }

func TestServeReturnsTheConnectionsError(t *testing.T) {
	scripted(t, func(m *member) {
		s := &client{requests: make(chan *pb.WatchRequest, 1), broken: make(chan struct{})}
		s.create(&create{Key: a})
		if err := m.hub.Serve(m.t.Context(), failingSend{s}, Options{}); !errors.Is(err, errUnavailable) {
			m.t.Errorf("after a failed Send, Serve returned %v", err)
		}
		close(s.broken)
		if err := m.hub.Serve(m.t.Context(), s, Options{}); !errors.Is(err, io.ErrClosedPipe) {
			m.t.Errorf("after a failed Recv, Serve returned %v", err)
		}
	})
}

func BenchmarkPublishPastWatchers(b *testing.B) {
	for _, watchers := range []int{0, 10_000} {
		b.Run(fmt.Sprint(watchers), func(b *testing.B) {
			hub := NewHub(Config{})
			for i := range watchers {
				key := fmt.Appendf(nil, "/pods/%05d/", i)
				end := [][]byte{nil, fmt.Appendf(nil, "/pods/%05d0", i), append(key, 'm')}[i%3]
				hub.subscribe(newWatcher(hub, &queue{}, &create{Key: key, RangeEnd: end}))
			}
			changes := []mvcc.Change{{Revision: 1, Writes: []mvcc.Write{{KeyValue: mvcc.KeyValue{Key: []byte("/pods/05000-")}}}}}
			for b.Loop() {
				changes[0].Revision++
				hub.Publish(changes)
			}
		})
	}
}
