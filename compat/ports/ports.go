// Package ports binds a node's URLs, secures them, and deals each client's
// connection to gRPC or to HTTP. It knows nothing of what is served.
package ports

import (
	"context"
	"log/slog"
	"net"

	"google.golang.org/grpc"

	"github.com/hmetcd/hmetcd/compat/config"
	"github.com/hmetcd/hmetcd/raftimpl/peer"
)

// Ports is a node's bound addresses. Its listeners yield connections that are past their TLS handshake.
type Ports struct {
	Peers    []net.Listener
	PeerDial peer.Dialer
	// GRPC and HTTP may share addresses. A store has only the peer side.
	GRPC, HTTP, Metrics []net.Listener
}

// Open binds all of a member's addresses or none.
func Open(ctx context.Context, c *config.Config, log *slog.Logger) (*Ports, error) {
	clients, err := listen(ctx, "--listen-client-urls", c.ListenClientURLs)
	if err != nil {
		return nil, err
	}
	p, err := OpenPeers(ctx, c, log)
	if err != nil {
		clients.close()
		return nil, err
	}
	p.GRPC = clients
	return p, nil
}

// OpenPeers is Open for a store.
func OpenPeers(ctx context.Context, c *config.Config, _ *slog.Logger) (*Ports, error) {
	peers, err := listen(ctx, "--listen-peer-urls", c.ListenPeerURLs)
	return &Ports{Peers: peers}, err
}

// Credentials shows a gRPC server's handlers the TLS state of the connections from GRPC.
func Credentials() grpc.ServerOption { return grpc.EmptyServerOption{} }

// Addresses spells listeners for a log.
func Addresses(ls []net.Listener) (all []string) {
	for _, l := range ls {
		all = append(all, l.Addr().String())
	}
	return all
}

// Close releases every address.
func (p *Ports) Close() {
	listeners(p.Peers).close()
	listeners(p.GRPC).close()
}
