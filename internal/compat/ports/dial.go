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

// peerDialer returns the function with which this node connects to others' peer URLs.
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
		// With SRV discovery the host's name came from DNS, which may lie, and the system's
		// authorities would sign for an attacker's own host. So the certificate must be valid for
		// the discovery domain, which only its owner can obtain.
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

// abruptConn closes without sending TLS's close_notify, which on a stuck connection would block for
// seconds.
type abruptConn struct{ *tls.Conn }

func (c abruptConn) Close() error { return c.NetConn().Close() }

// sourceAddress returns the address that connections to peers leave from, or nil if the kernel is
// to choose.
func sourceAddress(c *config.Config) net.Addr {
	for _, u := range c.AdvertisePeerURLs {
		if ip := net.ParseIP(u.Hostname()); c.DialFromAdvertised && ip != nil && !ip.IsLoopback() && !ip.IsUnspecified() {
			return &net.TCPAddr{IP: ip}
		}
	}
	return nil
}
