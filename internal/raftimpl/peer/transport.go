package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Config is what a Transport needs.
type Config struct {
	Cluster uint64
	// Lineage tells a cluster that --force-new-cluster has made from the one that it came from. The
	// two have the same ID.
	Lineage uint64
	Self    raftimpl.NodeID
	Loop    loop.Loop
	// Listeners belong to the Transport, which closes them.
	Listeners []net.Listener
	// Dial, if not nil, replaces plain TCP.
	Dial   Dialer
	Logger *slog.Logger
	// Greet answers Ask. It runs off the loop, and the sender need not belong to the cluster.
	Greet func(ctx context.Context, request []byte) ([]byte, error)
}

// Transport is a Network over gRPC. docs/internals/formats.md describes the protocol.
// Any goroutine may use it, once its handlers are registered.
type Transport struct {
	*Endpoint
	cluster   uint64
	lineage   uint64
	listeners []net.Listener
	greet     func(context.Context, []byte) ([]byte, error)
	dial      Dialer
	server    *grpc.Server
	running   sync.WaitGroup // the links
	serving   sync.WaitGroup // the listeners

	smallInbox, bulkInbox inbox
	// These are separate, so that lines about refused strangers cannot crowd out those about this
	// node's own links.
	linkLog, refusalLog rateLimitedLog

	ownURLs   atomic.Pointer[[]string]
	announced announcements
	metAPeer  atomic.Bool

	mu     sync.RWMutex
	routes map[raftimpl.NodeID]*route // nil once closed
}

// route holds the two links to one peer. Each has its own connection, so that bulk messages and
// calls delay no heartbeat.
type route struct{ small, bulk *link }

// NewTransport returns a transport that has no peers and does not serve yet.
func NewTransport(c Config) *Transport {
	logger := cmp.Or(c.Logger, slog.Default())
	t := &Transport{
		Endpoint:   NewEndpoint(c.Self, c.Loop),
		cluster:    c.Cluster,
		lineage:    c.Lineage,
		listeners:  c.Listeners,
		greet:      c.Greet,
		dial:       c.Dial,
		linkLog:    rateLimitedLog{logger: logger},
		refusalLog: rateLimitedLog{logger: logger},
		routes:     map[raftimpl.NodeID]*route{},
	}
	t.server = t.newServer()
	return t
}

// Start begins to serve. Handlers must be registered before.
func (t *Transport) Start() {
	for _, l := range t.listeners {
		t.serving.Go(func() {
			if err := t.server.Serve(l); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
				t.linkLog.logger.Error("stopped listening for peers: restart this node", "address", l.Addr(), "cause", err)
			}
		})
	}
}

// SetPeers names the nodes that can be sent to, each with the URLs to try in turn. Messages from
// other nodes of the cluster are still received. It does not block.
func (t *Transport) SetPeers(peers map[raftimpl.NodeID][]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.routes == nil {
		return
	}
	t.stopRoutesExcept(peers)
	for id, urls := range peers {
		if id != t.self && len(urls) > 0 && t.routes[id] == nil {
			urls = slices.Clone(urls)
			t.routes[id] = &route{small: t.newLink(id, urls), bulk: t.newLink(id, urls)}
		}
	}
}

func (t *Transport) stopRoutesExcept(peers map[raftimpl.NodeID][]string) {
	for id, r := range t.routes {
		if !slices.Equal(r.small.urls, peers[id]) {
			r.small.stop()
			r.bulk.stop()
			delete(t.routes, id)
		}
	}
}

// Close gives queued messages a moment to leave, cancels the calls in progress
// in both directions, and waits for the functions that answer them.
func (t *Transport) Close() {
	t.mu.Lock()
	t.stopRoutesExcept(nil)
	t.routes = nil
	t.mu.Unlock()
	t.running.Wait()
	t.server.Stop()
	t.serving.Wait()
	for _, l := range t.listeners {
		_ = l.Close() // the server has done so, unless it never started
	}
}

// HasMetAPeer reports whether a connection between this transport and another node of the cluster
// has ever been accepted, in either direction. Until then no message has passed.
func (t *Transport) HasMetAPeer() bool { return t.metAPeer.Load() }

func (t *Transport) helloTo(node raftimpl.NodeID) hello {
	return hello{version: t.version(), cluster: t.cluster, from: t.self, to: node, lineage: t.lineage}
}

func (t *Transport) route(to raftimpl.NodeID) *route {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.routes[to]
}

// Send implements Network.
func (t *Transport) Send(to raftimpl.NodeID, ch channel.ID, payload []byte) {
	CheckPayload(payload)
	if to == t.self {
		t.Receive(to, ch, payload)
		return
	}
	if r := t.route(to); r == nil || !r.link(ch).outbox.put(message{ch, payload}) {
		t.ReportLoss(to)
	}
}

func (r *route) link(ch channel.ID) *link {
	if ch.IsBulk() {
		return r.bulk
	}
	return r.small
}

// Call implements Network.
func (t *Transport) Call(ctx context.Context, to raftimpl.NodeID, ch channel.ID, request []byte) ([]byte, error) {
	if to == t.self {
		return t.Answer(ctx, ch, request)
	}
	var reply []byte
	err := ErrUnreachable
	if len(request) > MaxPayload {
		err = errTooLarge
	} else if r := t.route(to); r != nil {
		reply, err = r.bulk.call(ctx, message{ch, request})
	}
	if err != nil {
		return nil, fmt.Errorf("calling node %v: %w", to, err)
	}
	return reply, nil
}
