package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"strings"
)

// verifyPeer checks the other end's certificate against the revocation list and the allowed names.
// crypto/tls calls it after its own verification of the chain.
func (s *Side) verifyPeer(state tls.ConnectionState) error {
	// An unreadable revocation list refuses everyone, because it may name this certificate.
	revoked, err := s.revoked.current()
	if err != nil {
		return err
	}
	for _, cert := range slices.Concat(state.PeerCertificates, slices.Concat(state.VerifiedChains...)) {
		if serial := cert.SerialNumber.Text(16); revoked[serial] {
			return fmt.Errorf("certificate serial %s revoked", serial)
		}
	}
	leaf := state.PeerCertificates[0]
	t := s.settings
	if len(t.AllowedCNs) > 0 && !slices.Contains(t.AllowedCNs, leaf.Subject.CommonName) {
		return fmt.Errorf("client certificate authentication failed: the common name %q is not among those allowed", leaf.Subject.CommonName)
	}
	if len(t.AllowedHostnames) > 0 && !validForAny(leaf, t.AllowedHostnames) {
		return fmt.Errorf("client certificate authentication failed: it is valid for none of %q", t.AllowedHostnames)
	}
	return nil
}

func validForAny(cert *x509.Certificate, hosts []string) bool {
	return slices.ContainsFunc(hosts, func(host string) bool { return cert.VerifyHostname(host) == nil })
}

// resolver is the part of net.Resolver that ties names to addresses.
type resolver interface {
	LookupHost(ctx context.Context, host string) ([]string, error)
	LookupAddr(ctx context.Context, addr string) ([]string, error)
}

// checkAddress requires that a certificate which names hosts or addresses is shown from one of
// them, as etcd does for peers.
func checkAddress(ctx context.Context, cert *x509.Certificate, from net.Addr, r resolver) error {
	tcp, ok := from.(*net.TCPAddr)
	if !ok || len(cert.IPAddresses)+len(cert.DNSNames) == 0 || slices.ContainsFunc(cert.IPAddresses, tcp.IP.Equal) {
		return nil
	}
	// The lookups run concurrently, so that a name that is slow to fail does not hide one that
	// matches.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	matches := make(chan bool, len(cert.DNSNames)+1)
	asked := 0
	ask := func(match func() bool) {
		asked++
		go func() { matches <- match() }()
	}
	for _, name := range cert.DNSNames {
		if !strings.HasPrefix(name, "*.") {
			ask(func() bool {
				addrs, _ := r.LookupHost(ctx, name) // An error leaves none.
				return slices.ContainsFunc(addrs, func(addr string) bool { return tcp.IP.Equal(net.ParseIP(addr)) })
			})
		}
	}
	if len(cert.DNSNames) > 0 {
		ask(func() bool {
			names, _ := r.LookupAddr(ctx, tcp.IP.String())
			return slices.ContainsFunc(names, func(name string) bool { return covers(cert.DNSNames, name) })
		})
	}
	for range asked {
		if <-matches {
			return nil
		}
	}
	return fmt.Errorf("%s does not match any of the certificate's addresses %v and names %q; add it, or give --peer-skip-client-san-verification",
		tcp.IP, cert.IPAddresses, cert.DNSNames)
}

// covers reports whether a name matches one of a certificate's DNS names. A wildcard may stand for
// several labels, as in etcd's version of this check.
func covers(patterns []string, name string) bool {
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		pattern = strings.ToLower(pattern)
		return name == pattern || (strings.HasPrefix(pattern, "*.") && strings.HasSuffix(name, pattern[1:]))
	})
}
