package harness

import (
	"crypto/tls"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// Secure gives a cluster that has not started mutual TLS, for clients and for
// peers. The harness's own clients and commands show the common name "root".
func (c *Cluster) Secure(a *Authority) {
	c.t.Helper()
	root := a.Issue("root")
	c.commandFlags = a.Flags(root)
	for _, m := range c.Members {
		m.SecurePeers(a, a.Issue("peer", "127.0.0.1"))
		server := a.Issue(m.Name, "127.0.0.1", "localhost")
		m.Flags["--cert-file"], m.Flags["--key-file"] = server.CertFile, server.KeyFile
		m.Flags["--trusted-ca-file"], m.Flags["--client-cert-auth"] = a.CertFile, "true"
		m.UseHTTPS("--listen-client-urls", "--advertise-client-urls")
		m.DialWith(a.Config(root))
	}
}

// SecurePeers gives a member or a store mutual TLS towards other nodes.
func (m *Member) SecurePeers(a *Authority, own Certificate) {
	m.Flags["--peer-cert-file"], m.Flags["--peer-key-file"] = own.CertFile, own.KeyFile
	m.Flags["--peer-trusted-ca-file"], m.Flags["--peer-client-cert-auth"] = a.CertFile, "true"
	m.UseHTTPS("--listen-peer-urls", "--initial-advertise-peer-urls", "--initial-cluster")
}

// UseHTTPS changes the scheme in those of the flags that the member has.
func (m *Member) UseHTTPS(flags ...string) {
	for _, flag := range flags {
		if urls, ok := m.Flags[flag]; ok {
			m.Flags[flag] = strings.ReplaceAll(urls, "http://", "https://")
		}
	}
}

// DialWith makes the member's Stubs, and its later Clients, use TLS.
func (m *Member) DialWith(config *tls.Config) {
	m.t.Helper()
	m.tls, m.Stubs = config, DialTLS(m.t, m.ClientAddress, config)
}

// DialTLS is Dial with TLS.
func DialTLS(t T, address string, config *tls.Config) Stubs {
	t.Helper()
	return Dial(t, address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
}
