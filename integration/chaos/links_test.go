package chaos

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// cut is the delay of a link that passes nothing. As in a real partition, its bytes wait and nobody is told.
const cut = time.Duration(-1)

// link is the connections that one member opens to another, over which it sends.
type link struct{ from, to uint64 }

// network has a proxy in front of each member's peer port.
type network struct {
	t *testing.T

	mu      sync.Mutex
	delays  map[link]time.Duration
	sockets map[net.Conn]link
}

func newNetwork(t *testing.T) *network {
	return &network{t: t, delays: map[link]time.Duration{}, sockets: map[net.Conn]link{}}
}

// front has a member that has not started advertise a proxy.
func (n *network) front(m *harness.Member) {
	target := m.PeerAddress
	m.PeerAddress = harness.ReserveAddress(n.t)
	m.Flags["--initial-advertise-peer-urls"] = m.PeerURL()
	listener, err := new(net.ListenConfig).Listen(n.t.Context(), "tcp", m.PeerAddress)
	harness.Check(n.t, "listening for "+m.Name, err)
	n.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go n.relay(client, target)
		}
	}()
}

func (n *network) set(l link, delay time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.delays[l] = delay
}

func (n *network) mend() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.delays)
}

// reset breaks a member's connections, which it can make again at once.
func (n *network) reset(member uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for socket, l := range n.sockets {
		if l.from == member || l.to == member {
			_ = socket.Close()
		}
	}
}

func (n *network) relay(client net.Conn, target string) {
	defer func() { _ = client.Close() }()
	server, err := new(net.Dialer).DialContext(n.t.Context(), "tcp", target)
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(n.t.Context())
	defer cancel()
	context.AfterFunc(ctx, func() { _, _ = client.Close(), server.Close() })
	go func() {
		_, _ = io.Copy(gate{ctx, n, client, client}, server)
		cancel()
	}()

	l, hello, err := readHello(client, server)
	if err != nil {
		return
	}
	n.mu.Lock()
	n.sockets[client] = l
	n.mu.Unlock()
	_, _ = io.Copy(gate{ctx, n, client, server}, io.MultiReader(hello, client))
	n.mu.Lock()
	delete(n.sockets, client)
	n.mu.Unlock()
}

// readHello passes on the start of HTTP/2 up to the headers that name the two ends, and holds those back.
func readHello(client io.Reader, server io.Writer) (l link, held *bytes.Buffer, err error) {
	if _, err := io.CopyN(server, client, int64(len(http2.ClientPreface))); err != nil {
		return l, nil, err
	}
	held = new(bytes.Buffer)
	framer := http2.NewFramer(nil, io.TeeReader(client, held))
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	for {
		frame, err := framer.ReadFrame()
		if err != nil {
			return l, nil, err
		}
		if headers, ok := frame.(*http2.MetaHeadersFrame); ok {
			for _, field := range headers.Fields {
				if field.Name == "hmetcd-peer" {
					_, err = fmt.Sscanf(field.Value, "%x %x %x %x", new(uint64), new(uint64), &l.from, &l.to)
				}
			}
			return l, held, err
		}
		if _, err := held.WriteTo(server); err != nil {
			return l, nil, err
		}
	}
}

// gate writes as the link of a client's socket allows.
type gate struct {
	ctx     context.Context
	network *network
	socket  net.Conn
	to      io.Writer
}

func (g gate) Write(data []byte) (int, error) {
	for g.ctx.Err() == nil {
		g.network.mu.Lock()
		delay := g.network.delays[g.network.sockets[g.socket]]
		g.network.mu.Unlock()
		if delay != cut {
			time.Sleep(delay)
			return g.to.Write(data)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return 0, g.ctx.Err()
}
