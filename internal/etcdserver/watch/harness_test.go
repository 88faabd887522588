package watch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.uber.org/goleak"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errUnavailable = errors.New("the region has no leader")

// member is a Hub and its History.
type member struct {
	t   testing.TB
	hub *Hub

	mu        sync.Mutex
	changes   []mvcc.Change // from revision 2
	latest    map[string]mvcc.KeyValue
	replaced  map[version]mvcc.KeyValue
	compacted mvcc.Revision
	// forgotten is the last revision whose previous values are gone.
	forgotten      mvcc.Revision
	batchRevisions mvcc.Revision
	// beforeRead runs without mu, and can fail the read.
	beforeRead              func(key []byte) error
	eventReads, prevLookups int
}

type version struct {
	key      string
	revision mvcc.Revision
}

func newMember(t testing.TB) *member {
	m := &member{
		t: t, latest: map[string]mvcc.KeyValue{}, replaced: map[version]mvcc.KeyValue{},
		batchRevisions: 10_000, beforeRead: func([]byte) error { return nil },
	}
	m.hub = NewHub(Config{History: m, Header: func(rev mvcc.Revision) *pb.ResponseHeader {
		return &pb.ResponseHeader{Revision: int64(rev)}
	}})
	return m
}

// scripted runs a test in a bubble, where waiting for a response that never comes takes no time.
func scripted(t *testing.T, script func(m *member)) {
	synctest.Test(t, func(t *testing.T) { script(newMember(t)) })
}

func (m *member) revision() mvcc.Revision { return mvcc.Revision(len(m.changes)) + 1 }

// record stores one revision of "key=value" and "-key" without telling the Hub.
func (m *member) record(operations ...string) mvcc.Change {
	m.mu.Lock()
	defer m.mu.Unlock()
	change := mvcc.Change{Revision: m.revision() + 1}
	for _, operation := range operations {
		key, value, isPut := strings.Cut(strings.TrimPrefix(operation, "-"), "=")
		old, existed := m.latest[key]
		kv := mvcc.KeyValue{Key: []byte(key), Modified: change.Revision}
		delete(m.latest, key)
		if isPut {
			kv.Value, kv.Version, kv.Created = mvcc.PlainValue([]byte(value)), old.Version+1, change.Revision
			if existed {
				kv.Created = old.Created
			}
			m.latest[key] = kv
		}
		if existed {
			m.replaced[version{key, change.Revision}] = old
		}
		change.Writes = append(change.Writes, mvcc.Write{KeyValue: kv, ReplacedSize: old.Size()})
	}
	m.changes = append(m.changes, change)
	return change
}

func (m *member) write(operations ...string) {
	m.hub.Publish([]mvcc.Change{m.record(operations...)})
}

func (m *member) compact(rev mvcc.Revision) {
	m.mu.Lock()
	m.compacted = rev
	m.mu.Unlock()
	m.hub.Compact(rev)
}

func (m *member) Events(_ context.Context, span mvcc.Span, from, upTo mvcc.Revision) ([]mvcc.KeyValue, mvcc.Revision, error) {
	if err := m.beforeRead(span.Start); err != nil {
		return nil, 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.eventReads++
	if from < 1 || from > upTo || upTo > m.revision() {
		m.t.Errorf("asked for revisions %d..%d of %d", from, upTo, m.revision())
	}
	if from < m.compacted {
		return nil, 0, mvcc.ErrCompacted
	}
	through := min(upTo, from+m.batchRevisions-1)
	return m.history(span, from, through), through, nil
}

func (m *member) history(span mvcc.Span, from, through mvcc.Revision) (events []mvcc.KeyValue) {
	for rev := max(from, 2); rev <= through; rev++ {
		for _, write := range m.changes[rev-2].Writes {
			if span.Contains(write.Key) {
				events = append(events, write.KeyValue)
			}
		}
	}
	return events
}

func (m *member) Previous(_ context.Context, key []byte, rev mvcc.Revision) (mvcc.KeyValue, bool, error) {
	if err := m.beforeRead(key); err != nil {
		return mvcc.KeyValue{}, false, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.prevLookups++
	if rev <= m.forgotten {
		return mvcc.KeyValue{}, false, mvcc.ErrCompacted
	}
	kv, ok := m.replaced[version{string(key), rev}]
	return kv, ok, nil
}

// client is both ends of a stream. A Send waits until the test reads it.
type client struct {
	t         testing.TB
	requests  chan *pb.WatchRequest
	responses chan *pb.WatchResponse
	broken    chan struct{}
	cancel    context.CancelCauseFunc
	served    chan error
}

func (m *member) connect(o Options) *client {
	ctx, cancel := context.WithCancelCause(m.t.Context())
	c := &client{
		t: m.t, requests: make(chan *pb.WatchRequest, 100), responses: make(chan *pb.WatchResponse),
		broken: make(chan struct{}), cancel: cancel, served: make(chan error, 1),
	}
	go func() {
		c.served <- m.hub.Serve(ctx, c, o)
		close(c.broken)
	}()
	return c
}

func (c *client) Send(response *pb.WatchResponse) error {
	select {
	case c.responses <- response:
		return nil
	case <-c.broken:
		return io.ErrClosedPipe
	}
}

func (c *client) Recv() (*pb.WatchRequest, error) {
	select {
	case request, ok := <-c.requests:
		if !ok {
			return nil, io.EOF
		}
		return request, nil
	case <-c.broken:
		return nil, io.ErrClosedPipe
	}
}

type create = pb.WatchCreateRequest

func (c *client) create(request *create) {
	c.requests <- &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}
}

func (c *client) cancelWatch(id int64) {
	c.requests <- &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}
}

func (c *client) askProgress() {
	c.requests <- &pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}
}

// read returns every response that comes without time passing.
func (c *client) read() (responses []*pb.WatchResponse) {
	for {
		synctest.Wait()
		select {
		case response := <-c.responses:
			responses = append(responses, response)
		default:
			return responses
		}
	}
}

func (c *client) expect(want ...string) {
	c.t.Helper()
	var got []string
	for _, response := range c.read() {
		got = append(got, show(response))
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("got  %q\nwant %q", got, want)
	}
}

// show spells a response as "#id @header", its flags and its events.
func show(r *pb.WatchResponse) string {
	text := fmt.Sprintf("#%d @%d", r.WatchId, r.Header.Revision)
	for _, flag := range []struct {
		set  bool
		text string
	}{
		{r.Created, "created"},
		{r.Canceled, "canceled"},
		{r.CancelReason != "", r.CancelReason},
		{r.CompactRevision != 0, fmt.Sprint("compacted ", r.CompactRevision)},
		{r.Fragment, "fragment"},
	} {
		if flag.set {
			text += " " + flag.text
		}
	}
	for _, e := range r.Events {
		if e.Type == mvccpb.Event_DELETE {
			text += fmt.Sprintf(" %d:-%s", e.Kv.ModRevision, e.Kv.Key)
		} else {
			text += fmt.Sprintf(" %d:%s=%.4s", e.Kv.ModRevision, e.Kv.Key, e.Kv.Value)
		}
		if e.PrevKv != nil {
			text += fmt.Sprintf("(was %.4s)", e.PrevKv.Value)
		}
	}
	return text
}
