// Package ports binds a node's URLs, does the TLS handshakes, limits the number of clients'
// connections, and routes each connection to a gRPC or an HTTP listener. It also dials other nodes.
//
// It knows the protocols that are served, but no service or request. It tells gRPC from HTTP by a
// connection's first bytes or its TLS handshake. It also follows the HTTP/2 frames of clients' gRPC
// connections, only to learn the sizes of the messages that are arriving and to bound their memory
// (arrivals.go).
package ports

import (
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/hmetcd/hmetcd/internal/compat/certs"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// peerUserTimeout is how long data sent to another node may go unacknowledged. It matches what the
// peer transport sets on connections without TLS.
const peerUserTimeout = 5 * time.Second

// Ports is a node's bound addresses. Its listeners yield either a *tls.Conn that has finished its
// handshake or the plain socket, and never a wrapper.
type Ports struct {
	Peers []net.Listener
	// PeerDial connects to another node's peer URL, with TLS if the URL asks for it.
	PeerDial peer.Dialer
	// A listener of GRPC and one of HTTP may share an address. A store has none of these three.
	GRPC, HTTP, Metrics []net.Listener

	// bound holds the listeners that the caller of Open bound itself.
	bound   []net.Listener
	sockets []*socket
	limiter connectionLimiter
}

// audience is who connects to an address, which decides its TLS settings and its limit on
// connections.
type audience int

const (
	forClients audience = iota
	// Monitors have the same TLS as clients, but a few of them are let in even when the clients
	// have used up their file descriptors.
	forMonitors
	forPeers
)

// urlGroup is the URLs of one flag, and what is served on them.
type urlGroup struct {
	flag string
	urls config.URLs
	// These point at the lists in Ports that get a listener for each address. One is nil if its
	// protocol is not served there.
	grpc, http *[]net.Listener
	audience   audience
}

// Open binds all of a member's addresses, or none if one fails. It lets clients have at most
// maxConnections, or fewer if file descriptors are scarce. If a URL names the address of one of the
// bound listeners, Open takes that listener over.
func Open(ctx context.Context, c *config.Config, log *slog.Logger, maxConnections int64, bound ...net.Listener) (*Ports, error) {
	p := &Ports{bound: bound, limiter: connectionLimiter{maxConnections: maxConnections}}
	clients := urlGroup{flag: "--listen-client-urls", urls: c.ListenClientURLs, grpc: &p.GRPC}
	if len(c.ListenClientHTTPURLs) == 0 {
		clients.http = &p.HTTP
	}
	return p.open(ctx, c, log, clients, p.peerGroup(c),
		urlGroup{flag: "--listen-client-http-urls", urls: c.ListenClientHTTPURLs, http: &p.HTTP},
		urlGroup{flag: "--listen-metrics-urls", urls: c.ListenMetricsURLs, http: &p.Metrics, audience: forMonitors})
}

// OpenPeers is Open for a store, which has only peer URLs.
func OpenPeers(ctx context.Context, c *config.Config, log *slog.Logger) (*Ports, error) {
	p := new(Ports)
	return p.open(ctx, c, log, p.peerGroup(c))
}

func (p *Ports) peerGroup(c *config.Config) urlGroup {
	return urlGroup{flag: "--listen-peer-urls", urls: c.ListenPeerURLs, grpc: &p.Peers, audience: forPeers}
}

// open binds every address before it loads certificates. Auto-TLS writes in the data directory,
// which a busy port must leave untouched.
func (p *Ports) open(ctx context.Context, c *config.Config, log *slog.Logger, groups ...urlGroup) (_ *Ports, err error) {
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	for _, g := range groups {
		if err := p.bind(ctx, c, g); err != nil {
			return nil, err
		}
	}
	clients, err := certs.Clients(c, log)
	if err != nil {
		return nil, err
	}
	peers, err := certs.Peers(c, log)
	if err != nil {
		return nil, err
	}
	clientLog := &rejectionLog{log: log, message: "rejected connection on client endpoint"}
	peerLog := &rejectionLog{log: log, message: "rejected connection on peer endpoint"}
	for _, s := range p.sockets {
		s.limiter = &p.limiter
		if s.audience == forPeers {
			s.configure(peers, peerUserTimeout, peerLog)
		} else {
			s.configure(clients, c.KeepaliveTimeout, clientLog)
		}
	}
	p.PeerDial = peerDialer(c, peers)
	return p, nil
}

// Addresses returns the listeners' addresses as text, for the log.
func Addresses(ls []net.Listener) (all []string) {
	for _, l := range ls {
		all = append(all, l.Addr().String())
	}
	return all
}

// Close releases every address, and ends the connections that nobody has accepted.
func (p *Ports) Close() {
	for _, s := range p.sockets {
		s.close()
	}
}
