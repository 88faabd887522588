// Package certs turns TLS settings into configurations for crypto/tls, which
// follow their files as those are replaced. It opens no connections.
package certs

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"

	"github.com/hmetcd/hmetcd/internal/compat/config"
)

// Side is a node's TLS towards its clients, or towards other nodes.
type Side struct {
	settings config.TLS
	// base has the versions and the suites.
	base *tls.Config
	// Each of these is nil if it has no file.
	serving, dialing *watched[*tls.Certificate]
	authorities      *watched[*x509.CertPool]
	revoked          *watched[serials]
	// addresses is nil if a certificate may be shown from any address.
	addresses resolver
}

// Clients reads, or with auto-TLS first makes, the files of a member's client side.
func Clients(c *config.Config, log *slog.Logger) (*Side, error) {
	t := c.ClientTLS
	if !c.ServesClientTLS() {
		t = config.TLS{Auto: t.Auto} // As in etcd, files that no listener uses need not exist.
	}
	return open(c, t, "client", slices.Concat(c.ListenClientURLs, c.ListenClientHTTPURLs, c.AdvertiseClientURLs), log)
}

// Peers is Clients for the peer side.
func Peers(c *config.Config, log *slog.Logger) (*Side, error) {
	s, err := open(c, c.PeerTLS, "peer", slices.Concat(c.ListenPeerURLs, c.AdvertisePeerURLs), log)
	if err == nil && !c.PeerTLS.SkipClientSANVerification {
		s.addresses = net.DefaultResolver
	}
	return s, err
}

func open(c *config.Config, t config.TLS, name string, urls config.URLs, log *slog.Logger) (_ *Side, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s TLS: %w", name, err)
		}
	}()
	if t.Auto {
		// The place is etcd's, where scripts look.
		if t.CertFile, t.KeyFile, err = selfSign(filepath.Join(c.DataDir, "fixtures", name), urls, c.SelfSignedYears, log); err != nil {
			return nil, err
		}
	}
	s := &Side{settings: t, base: &tls.Config{
		MinVersion: c.TLSMinVersion, MaxVersion: c.TLSMaxVersion, CipherSuites: c.CipherSuites,
		// Every connection is checked against the files as they are now.
		SessionTicketsDisabled: true,
	}}
	var errs [4]error
	s.serving, errs[0] = watch(log, parsePair, t.CertFile, t.KeyFile)
	s.dialing, errs[1] = watch(log, parsePair, t.ClientCertFile, t.ClientKeyFile)
	s.authorities, errs[2] = watch(log, parseAuthorities, t.TrustedCAFile)
	s.revoked, errs[3] = watch(log, parseRevoked, t.CRLFile)
	s.dialing = cmp.Or(s.dialing, s.serving)
	return s, cmp.Or(errs[:]...)
}

// Server returns the configuration of a listener, with its protocols in order of preference.
func (s *Side) Server(protocols ...string) *tls.Config {
	return &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		c := s.base.Clone()
		c.NextProtos = protocols
		c.Certificates = []tls.Certificate{*s.serving.lastGood()}
		if !s.settings.Verifies() {
			return c, nil
		}
		c.ClientAuth, c.ClientCAs = tls.RequireAndVerifyClientCert, s.authorities.lastGood()
		c.VerifyConnection = func(state tls.ConnectionState) error {
			if err := s.admit(state); err != nil || s.addresses == nil {
				return err
			}
			return checkAddress(hello.Context(), state.PeerCertificates[0], hello.Conn.RemoteAddr(), s.addresses)
		}
		return c, nil
	}}
}

// Client returns the configuration of one connection to a node whose certificate must be valid for host.
func (s *Side) Client(host string) *tls.Config {
	c := s.base.Clone()
	c.ServerName, c.RootCAs, c.InsecureSkipVerify = host, s.authorities.lastGood(), s.settings.Auto
	c.GetClientCertificate = show(s.dialing.lastGood())
	c.VerifyConnection = s.admit
	return c
}

// show sends a certificate even if the server names other authorities, so that its log says what is wrong.
func show(cert *tls.Certificate) func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return cmp.Or(cert, new(tls.Certificate)), nil
	}
}

// ForCommand returns the configuration with which a command or a store calls members' client URLs.
func ForCommand(c config.Client) (*tls.Config, error) {
	log := slog.New(slog.DiscardHandler)
	pair, err := watch(log, parsePair, c.Cert, c.Key)
	if err != nil {
		return nil, fmt.Errorf("%w; check --cert and --key", err)
	}
	authorities, err := watch(log, parseAuthorities, c.CACert)
	if err != nil {
		return nil, fmt.Errorf("%w; check --cacert", err)
	}
	return &tls.Config{RootCAs: authorities.lastGood(), InsecureSkipVerify: c.SkipVerify, GetClientCertificate: show(pair.lastGood())}, nil
}
