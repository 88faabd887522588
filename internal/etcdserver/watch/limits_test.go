package watch

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
)

func (m *member) queuedEvents() (n int) {
	m.hub.mu.Lock()
	defer m.hub.mu.Unlock()
	for q := range m.hub.queues {
		for _, b := range []itemList{q.draining, q.incoming} {
			for _, d := range b.items {
				n += len(d.events)
			}
		}
	}
	return n
}

func (c *client) expectRevisions(first, last int64) {
	c.t.Helper()
	for _, response := range c.read() {
		for _, e := range response.Events {
			if e.Kv.ModRevision != first {
				c.t.Fatalf("got revision %d, want %d", e.Kv.ModRevision, first)
			}
			first++
		}
	}
	if first != last+1 {
		c.t.Fatalf("the events stop before revision %d, want them through %d", first, last)
	}
}

func TestOldQueuesAreEvictedAndLoseNothing(t *testing.T) {
	scripted(t, func(m *member) {
		stuck, busy := m.connect(Options{}), m.connect(Options{})
		stuck.create(&create{Key: []byte("a")})
		busy.create(&create{Key: []byte("b")})
		value := strings.Repeat("x", 1<<20)
		synctest.Wait()
		// The stream takes three events and blocks on sending the first. A fourth is queued after those.
		for range 3 {
			m.write("a=" + value[:100<<10])
		}
		<-stuck.responses
		synctest.Wait()
		m.write("a=small")
		if n := m.queuedEvents(); n != 3 {
			m.t.Fatalf("%d events are queued, want 3", n)
		}
		large := "b=" + value
		for range windowBytes >> 20 {
			busy.read()
			m.write(large)
		}
		if busy.read(); m.queuedEvents() != 0 || m.eventReads != 0 {
			m.t.Fatalf("%d events are queued, after %d reads of the store", m.queuedEvents(), m.eventReads)
		}
		stuck.expectRevisions(2, 5)
	})
}

func TestAVeryLargeRevisionIsReplayed(t *testing.T) {
	scripted(t, func(m *member) {
		c := m.connect(Options{})
		c.create(&create{Key: []byte("k"), RangeEnd: []byte("l")})
		c.create(&create{Key: []byte("last")})
		c.read()
		var puts []string
		for i := range maxRevisionBytes / eventOverhead {
			puts = append(puts, fmt.Sprint("k", i, "="))
		}
		m.write(append(puts, "last=")...)
		events := map[int64]int{}
		responses := c.read()
		for _, response := range responses {
			events[response.WatchId] += len(response.Events)
		}
		if len(responses) != 2 || events[0] != len(puts) || events[1] != 1 || m.eventReads != 2 {
			m.t.Fatalf("%d responses have %v events, after %d reads of the store", len(responses), events, m.eventReads)
		}
	})
}

func TestWatchersOfAllStreamsShareOneLimit(t *testing.T) {
	scripted(t, func(m *member) {
		request := &create{Key: []byte("a")}
		o := Options{WatcherBytes: 2 * newWatcher(nil, nil, request).memory()}
		first, second := m.connect(o), m.connect(o)
		first.create(request)
		first.create(request)
		first.expect("#0 @1 created", "#1 @1 created")
		second.create(request)
		second.expect("#-1 @1 created canceled etcdserver: too many requests")
		first.cancelWatch(0)
		first.expect("#0 @1 canceled")
		second.create(request)
		second.expect("#0 @1 created")
		first.cancel(errUnavailable)
		synctest.Wait()
		second.create(request)
		second.expect("#1 @1 created")
	})
}
