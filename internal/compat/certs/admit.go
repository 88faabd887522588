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

// admit checks the other end's certificate, once crypto/tls has verified its chain.
func (s *Side) admit(state tls.ConnectionState) error {
	// A list that cannot be read may be the one that names this certificate.
	revoked, err := s.revoked.current()
	if err != nil {
		return err
	}
	for _, cert := range slices.Concat(state.PeerCertificates, slices.Concat(state.VerifiedChains...)) {
		if serial := cert.SerialNumber.Text(16); revoked[serial] {
			return fmt.Errorf("certificate serial %s revoked", serial)
		}
	}
	leaf, t := state.PeerCertificates[0], s.settings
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

// checkAddress requires a certificate that names hosts to be shown from one of them.
func checkAddress(ctx context.Context, cert *x509.Certificate, from net.Addr, r resolver) error {
	tcp, ok := from.(*net.TCPAddr)
	if !ok || len(cert.IPAddresses)+len(cert.DNSNames) == 0 || slices.ContainsFunc(cert.IPAddresses, tcp.IP.Equal) {
		return nil
	}
	// The look-ups run together, so that a name that is slow to fail does not hide one that matches.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	matches, asked := make(chan bool, len(cert.DNSNames)+1), 0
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

// covers lets a wildcard stand for several labels, as etcd does here.
func covers(patterns []string, name string) bool {
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		pattern = strings.ToLower(pattern)
		return name == pattern || (strings.HasPrefix(pattern, "*.") && strings.HasSuffix(name, pattern[1:]))
	})
}
