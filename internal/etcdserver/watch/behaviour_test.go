package watch

import (
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

var a, b, c, noEnd = []byte("a"), []byte("b"), []byte("c"), []byte{0}

func TestIDs(t *testing.T) {
	scripted(t, func(m *member) {
		one, other := m.connect(Options{}), m.connect(Options{})
		for _, id := range []int64{0, 1, 0, 1, -7} {
			one.create(&create{Key: a, WatchId: id})
		}
		one.expect("#0 @1 created", "#1 @1 created", "#2 @1 created",
			"#-1 @1 created canceled mvcc: duplicate watch ID provided on the WatchStream", "#-7 @1 created")
		one.cancelWatch(1)
		one.create(&create{Key: a})
		one.create(&create{Key: a, WatchId: 1})
		one.expect("#1 @1 canceled", "#3 @1 created", "#1 @1 created")
		other.create(&create{Key: a})
		other.expect("#0 @1 created")
	})
}

func TestBadRequestsLeaveTheStreamRunning(t *testing.T) {
	scripted(t, func(m *member) {
		s := m.connect(Options{})
		s.create(&create{Key: b, RangeEnd: a})
		s.create(&create{Key: a, RangeEnd: a})
		s.create(&create{Key: b, RangeEnd: a, StartRevision: -1})
		s.create(nil)
		s.requests <- &pb.WatchRequest{}
		s.cancelWatch(0)
		s.create(&create{Key: a})
		s.expect("#-1 @1 created canceled mvcc: watcher range is empty", "#-1 @1 created canceled mvcc: watcher range is empty",
			"#-1 @1 created canceled etcdserver: mvcc: required revision has been compacted", "#0 @1 created")
	})
}

func TestSpans(t *testing.T) {
	scripted(t, func(m *member) {
		for _, test := range []struct {
			key, end []byte
			want     string
		}{
			{a, nil, "2:a=1"},
			{nil, nil, "2:\x00=0"},
			{a, b, "2:ab=2 2:a=1"},
			{[]byte("aa"), c, "2:b=3 2:ab=2"},
			{b, noEnd, "2:c=4 2:b=3"},
			{nil, noEnd, "2:c=4 2:b=3 2:ab=2 2:a=1 2:\x00=0"},
		} {
			m := newMember(m.t)
			s := m.connect(Options{})
			s.create(&create{Key: test.key, RangeEnd: test.end})
			s.expect("#0 @1 created")
			m.write("c=4", "b=3", "ab=2", "a=1", "\x00=0")
			s.expect("#0 @2 " + test.want)
		}
	})
}

func TestStartRevision(t *testing.T) {
	scripted(t, func(m *member) {
		m.write("a=1")
		m.write("a=2")
		m.write("b=1")
		s := m.connect(Options{})
		s.create(&create{Key: a, StartRevision: 2})
		s.expect("#0 @4 created", "#0 @4 2:a=1 3:a=2")
		s.create(&create{Key: a})
		s.create(&create{Key: a, StartRevision: 6})
		s.expect("#1 @4 created", "#2 @4 created")
		m.write("a=3")
		s.expect("#0 @5 5:a=3", "#1 @5 5:a=3")
		m.write("a=4")
		s.expect("#0 @6 6:a=4", "#1 @6 6:a=4", "#2 @6 6:a=4")
	})
}

func TestCompaction(t *testing.T) {
	scripted(t, func(m *member) {
		m.write("a=1")
		m.write("-a")
		m.compact(3)
		s := m.connect(Options{})
		s.create(&create{Key: a, StartRevision: 3})
		s.expect("#0 @3 created", "#0 @3 3:-a")
		s.create(&create{Key: a, StartRevision: 2})
		s.expect("#1 @3 created", "#1 @0 canceled compacted 3")
		m.write("a=2")
		s.expect("#0 @4 4:a=2")

		// Until the client cancels it, the watch holds its ID and holds back progress.
		s.askProgress()
		s.create(&create{Key: a, WatchId: 1})
		s.cancelWatch(1)
		s.askProgress()
		s.expect("#-1 @4 created canceled "+reasonDuplicateID, "#1 @4 canceled", "#-1 @4")
	})
}

func TestEventFields(t *testing.T) {
	scripted(t, func(m *member) {
		s := m.connect(Options{})
		s.create(&create{Key: a, PrevKv: true})
		s.read()
		m.write("a=1")
		m.write("a=2")
		m.write("-a")
		first := &mvccpb.KeyValue{Key: a, Value: []byte("1"), CreateRevision: 2, ModRevision: 2, Version: 1}
		second := &mvccpb.KeyValue{Key: a, Value: []byte("2"), CreateRevision: 2, ModRevision: 3, Version: 2}
		got := s.read()
		for i, want := range []*mvccpb.Event{
			{Kv: first},
			{Kv: second, PrevKv: first},
			{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: a, ModRevision: 4}, PrevKv: second},
		} {
			if !proto.Equal(got[i].Events[0], want) {
				m.t.Errorf("got %v, want %v", got[i].Events[0], want)
			}
		}
	})
}

func TestFilters(t *testing.T) {
	scripted(t, func(m *member) {
		m.write("a=1")
		s := m.connect(Options{})
		s.create(&create{Key: a, RangeEnd: c, StartRevision: 1, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}})
		s.expect("#0 @2 created")
		s.create(&create{Key: a, RangeEnd: c, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NODELETE, 9}})
		s.expect("#1 @2 created")
		m.write("-a", "b=1")
		m.write("-b")
		s.expect("#0 @3 3:-a", "#1 @3 3:b=1", "#0 @4 4:-b")
	})
}

func TestPreviousIsLookedUpOnce(t *testing.T) {
	scripted(t, func(m *member) {
		m.write("a=1")
		clients := []*client{m.connect(Options{}), m.connect(Options{})}
		for _, s := range clients {
			s.create(&create{Key: a, PrevKv: true})
			s.create(&create{Key: a})
			s.read()
		}
		// The first previous value is read for both clients, and the hub remembers the second.
		m.write("a=2")
		m.write("a=3")
		for _, s := range clients {
			s.expect("#0 @3 3:a=2(was 1)", "#1 @3 3:a=2", "#0 @4 4:a=3(was 2)", "#1 @4 4:a=3")
		}
		if m.prevLookups != 1 {
			m.t.Errorf("%d lookups", m.prevLookups)
		}
	})
}

func TestStartAtTheCompactionPointHasNoPrevious(t *testing.T) {
	scripted(t, func(m *member) {
		m.write("a=1")
		m.write("a=2")
		m.write("a=3")
		m.compact(3)
		s := m.connect(Options{})
		s.create(&create{Key: a, StartRevision: 3, PrevKv: true})
		s.expect("#0 @4 created", "#0 @4 3:a=2 4:a=3(was 2)")
	})
}

func TestLostPreviousCancelsTheWatch(t *testing.T) {
	scripted(t, func(m *member) {
		m.write("a=1")
		m.write("b=1", "a=2")
		m.write("a=3")
		m.forgotten = 3
		s := m.connect(Options{})
		s.create(&create{Key: a, RangeEnd: c, StartRevision: 3, PrevKv: true})
		s.expect("#0 @4 created", "#0 @0 canceled compacted 4")
		s.create(&create{Key: a, RangeEnd: c, StartRevision: 4, PrevKv: true})
		s.expect("#1 @4 created", "#1 @4 4:a=3(was 2)")
	})
}

func TestRequestedProgress(t *testing.T) {
	scripted(t, func(m *member) {
		s := m.connect(Options{})
		s.askProgress()
		s.create(&create{Key: a})
		s.create(&create{Key: b, StartRevision: 2})
		s.askProgress()
		s.expect("#0 @1 created", "#1 @1 created")
		m.write("a=1")
		m.write("a=2")
		m.write("c=1")
		s.askProgress()
		s.expect("#0 @2 2:a=1", "#0 @3 3:a=2", "#-1 @4")
	})
}

func TestPeriodicProgress(t *testing.T) {
	scripted(t, func(m *member) {
		// With up to a tenth of jitter, each of the first few sleeps spans one tick.
		tick := func() { time.Sleep(1100 * time.Millisecond) }
		s := m.connect(Options{ProgressInterval: time.Second})
		s.create(&create{Key: a, ProgressNotify: true})
		s.create(&create{Key: b, ProgressNotify: true})
		s.create(&create{Key: b, ProgressNotify: true, StartRevision: 100})
		s.create(&create{Key: b})
		s.read()
		tick()
		s.expect("#0 @1", "#1 @1")
		m.write("a=1")
		s.expect("#0 @2 2:a=1")
		tick()
		s.expect("#1 @2")
		tick()
		s.expect("#0 @2", "#1 @2")
	})
}

func TestFragments(t *testing.T) {
	scripted(t, func(m *member) {
		s := m.connect(Options{FragmentBytes: 1000})
		s.create(&create{Key: a, RangeEnd: noEnd, Fragment: true})
		s.create(&create{Key: a, RangeEnd: noEnd})
		s.read()
		value := strings.Repeat("x", 400)
		m.write("a="+value, "b="+value, "c="+value+value+value, "d="+value)
		m.write("a="+value, "b="+value)
		s.expect("#0 @2 fragment 2:a=xxxx 2:b=xxxx", "#0 @2 fragment 2:c=xxxx", "#0 @2 2:d=xxxx",
			"#1 @2 2:a=xxxx 2:b=xxxx 2:c=xxxx 2:d=xxxx",
			"#0 @3 3:a=xxxx 3:b=xxxx", "#1 @3 3:a=xxxx 3:b=xxxx")
	})
}

func TestResponsesAreSplitBetweenRevisions(t *testing.T) {
	scripted(t, func(m *member) {
		value := strings.Repeat("x", maxResponseBytes/3)
		m.write("a=" + value)
		m.write("a="+value, "b="+value, "c="+value, "d="+value)
		for range maxResponseRevisions + 1 {
			m.write("a=1")
		}
		s := m.connect(Options{})
		s.create(&create{Key: a, RangeEnd: noEnd, StartRevision: 1})
		got := s.read()
		for i, want := range []int{0, 1, 4, maxResponseRevisions, 1} {
			if len(got[i].Events) != want {
				m.t.Errorf("response %d has %d events, want %d", i, len(got[i].Events), want)
			}
		}
	})
}

func TestABacklogSharesAResponse(t *testing.T) {
	for revisions, responses := range map[int]int{backlogRevisions - 1: backlogRevisions - 1, backlogRevisions: 1} {
		scripted(t, func(m *member) {
			c := m.connect(Options{})
			c.create(&create{Key: []byte("a")})
			c.read()
			var changes []mvcc.Change
			for range revisions {
				changes = append(changes, m.record("a=1"))
			}
			m.hub.Publish(changes)
			got := c.read()
			expectRevisions(t, got, 2, m.revision())
			if header := got[len(got)-1].Header.Revision; len(got) != responses || header != int64(m.revision()) {
				t.Errorf("%d revisions came in %d responses, the last at %d", revisions, len(got), header)
			}
		})
	}
}

func TestCancelFollowsEarlierEvents(t *testing.T) {
	scripted(t, func(m *member) {
		s := m.connect(Options{})
		s.create(&create{Key: a})
		s.read()
		m.write("a=1")
		m.write("a=2")
		s.cancelWatch(0)
		s.cancelWatch(0)
		s.expect("#0 @2 2:a=1", "#0 @3 3:a=2", "#0 @3 canceled")
		m.write("a=3")
		s.expect()
	})
}

func TestHalfCloseLeavesWatchesRunning(t *testing.T) {
	scripted(t, func(m *member) {
		s := m.connect(Options{})
		s.create(&create{Key: a})
		close(s.requests)
		s.read()
		m.write("a=1")
		s.expect("#0 @2 2:a=1")
	})
}
