// Package ports binds a node's URLs, secures them, and deals each client's
// connection to gRPC or to HTTP. It knows nothing of what is served.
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

// peerUserTimeout is what the peer transport allows data that is not acknowledged.
const peerUserTimeout = 5 * time.Second

// Ports is a node's bound addresses. Its listeners yield connections that are
// past their TLS handshake, as a *tls.Conn, or else the socket itself.
type Ports struct {
	Peers    []net.Listener
	PeerDial peer.Dialer
	// GRPC and HTTP may share addresses. A store has only the peer side.
	GRPC, HTTP, Metrics []net.Listener

	bound   []net.Listener
	sockets []*socket
	limiter connectionLimiter
}

type audience int

const (
	forClients audience = iota
	// Monitors have the clients' TLS, but a few are let in when descriptors run short.
	forMonitors
	forPeers
)

// group is the URLs of one flag, and what is served on them.
type urlGroup struct {
	flag       string
	urls       config.URLs
	grpc, http *[]net.Listener
	audience   audience
}

// Open binds all of a member's addresses or none, but for those of the bound listeners, which it takes over.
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

// OpenPeers is Open for a store.
func OpenPeers(ctx context.Context, c *config.Config, log *slog.Logger) (*Ports, error) {
	p := new(Ports)
	return p.open(ctx, c, log, p.peerGroup(c))
}

func (p *Ports) peerGroup(c *config.Config) urlGroup {
	return urlGroup{flag: "--listen-peer-urls", urls: c.ListenPeerURLs, grpc: &p.Peers, audience: forPeers}
}

// open binds before it turns to certificates, for auto-TLS writes in the data directory.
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

// Addresses spells listeners for a log.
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
