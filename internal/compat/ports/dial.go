package ports

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"

	"github.com/hmetcd/hmetcd/internal/compat/certs"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

func peerDialer(c *config.Config, side *certs.Side) peer.Dialer {
	from := sourceAddress(c)
	return func(ctx context.Context, text string) (net.Conn, error) {
		u, err := config.ParseURL(text)
		if err != nil {
			return nil, fmt.Errorf("bad peer URL: %w", err)
		}
		var dialer net.Dialer
		network, address := config.Address(u)
		if network == "tcp" {
			dialer.LocalAddr = from
		}
		raw, err := dialer.DialContext(ctx, network, address)
		if err != nil || !config.Secure(u) {
			return raw, err
		}
		host := config.ServerName(u)
		// DNS may lie, and the system's authorities sign for anyone's host. They sign for this domain only to its owner.
		if c.SRVDomain != "" && c.PeerTLS.TrustedCAFile == "" {
			host = c.SRVDomain
		}
		settings := side.Client(host)
		settings.NextProtos = []string{http2}
		conn := tls.Client(raw, settings)
		if err = conn.HandshakeContext(ctx); err == nil {
			err = limitUnacknowledged(raw, peerUserTimeout)
		}
		if err != nil {
			_ = raw.Close()
			return nil, err
		}
		return abruptConn{conn}, nil
	}
}

// abrupt closes without TLS's goodbye, which on a stuck connection would wait for seconds.
type abruptConn struct{ *tls.Conn }

func (c abruptConn) Close() error { return c.NetConn().Close() }

// sourceAddress is nil if the kernel is to choose.
func sourceAddress(c *config.Config) net.Addr {
	for _, u := range c.AdvertisePeerURLs {
		if ip := net.ParseIP(u.Hostname()); c.DialFromAdvertised && ip != nil && !ip.IsLoopback() && !ip.IsUnspecified() {
			return &net.TCPAddr{IP: ip}
		}
	}
	return nil
}
