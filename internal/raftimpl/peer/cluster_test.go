package peer

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testCluster = 0xc1
	// testTimeout only ends a test that has already failed.
	testTimeout = time.Minute

	small = channel.ID(8)
	bulk  = channel.ID(8) | channel.Bulk

	echo  = channel.ID(8)
	fail  = channel.ID(8) + 1
	stall = channel.ID(8) + 2
)

type arrival struct {
	from raftimpl.NodeID
	message
}

// node is a Transport with a loop and handlers that record what they get.
type node struct {
	*Transport
	url      string
	steps    *loop.Real
	arrivals chan arrival
	losses   chan raftimpl.NodeID
	stalled  chan context.Context // of each call on the stall channel
	log      *logRecorder
}

func listen(t testing.TB) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	return l
}

func urlOf(l net.Listener) string { return "http://" + l.Addr().String() }

func startNode(t testing.TB, id raftimpl.NodeID) *node {
	n := newNode(t, testCluster, id, listen(t))
	n.start()
	return n
}

func newNode(t testing.TB, cluster uint64, id raftimpl.NodeID, l net.Listener) *node {
	n := &node{
		url:      urlOf(l),
		steps:    loop.NewReal(),
		arrivals: make(chan arrival, 4096),
		losses:   make(chan raftimpl.NodeID, 4096),
		stalled:  make(chan context.Context, 1),
		log:      &logRecorder{},
	}
	n.Transport = NewTransport(Config{
		Cluster: cluster, Self: id, Loop: n.steps, Listeners: []net.Listener{l},
		Logger: slog.New(slog.NewTextHandler(n.log, nil)),
		Greet: func(_ context.Context, request []byte) ([]byte, error) {
			return append([]byte("hello "), request...), nil
		},
	})
	for _, ch := range []channel.ID{small, bulk} {
		n.Handle(ch, func(from raftimpl.NodeID, payload []byte) { n.arrivals <- arrival{from, message{ch, payload}} })
	}
	n.OnLoss(func(id raftimpl.NodeID) { n.losses <- id })
	n.Serve(echo, func(_ context.Context, request []byte) ([]byte, error) { return request, nil })
	n.Serve(fail, func(_ context.Context, request []byte) ([]byte, error) { return nil, errors.New(string(request)) })
	n.Serve(stall, func(ctx context.Context, _ []byte) ([]byte, error) {
		n.stalled <- ctx
		<-ctx.Done()
		return nil, ctx.Err()
	})
	t.Cleanup(func() {
		n.Close()
		n.steps.Stop()
	})
	return n
}

func (n *node) start() {
	n.Start()
	n.steps.Start()
}

func (n *node) know(id raftimpl.NodeID, urls ...string) {
	n.SetPeers(map[raftimpl.NodeID][]string{id: urls})
}

func startPair(t testing.TB) (a, b *node) {
	a, b = startNode(t, 1), startNode(t, 2)
	a.know(2, b.url)
	b.know(1, a.url)
	return a, b
}

func (n *node) expect(t testing.TB, from raftimpl.NodeID, payload string) {
	t.Helper()
	if got := next(t, n.arrivals); got.from != from || string(got.payload) != payload {
		t.Fatalf("got %.40q from %v, want %.40q from %v", got.payload, got.from, payload, from)
	}
}

func (n *node) expectLoss(t testing.TB, want raftimpl.NodeID) {
	t.Helper()
	if got := next(t, n.losses); got != want {
		t.Fatalf("lost node %v, want %v", got, want)
	}
}

func next[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(testTimeout):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

type logRecorder struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *logRecorder) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(line)
}

func (r *logRecorder) count(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.text.String(), text)
}
