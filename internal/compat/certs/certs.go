// Package certs turns TLS settings into configurations for crypto/tls. Those reread their files at
// each handshake, so certificates can be replaced while the node runs. It also makes the
// self-signed certificates of auto-TLS. It neither listens nor dials, though it may query DNS to
// check a peer's address.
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

// Side is a node's TLS towards its clients, or towards other nodes. Any goroutine may use it.
type Side struct {
	settings config.TLS
	// base holds the allowed versions and cipher suites, and is cloned for each connection.
	base *tls.Config
	// serving is the certificate shown to those who connect, and dialing the one shown to nodes
	// that this one connects to. Each of these four is nil if no file is set for it.
	serving, dialing *reloadable[*tls.Certificate]
	authorities      *reloadable[*x509.CertPool]
	revoked          *reloadable[serials]
	// addresses is used to check that a peer connects from a host that its certificate names. It is
	// nil if that is not checked.
	addresses resolver
}

// Clients loads a member's TLS files for its clients. With auto-TLS it makes them first.
func Clients(c *config.Config, log *slog.Logger) (*Side, error) {
	t := c.ClientTLS
	if !c.ServesClientTLS() {
		t = config.TLS{Auto: t.Auto} // As in etcd, files that no listener uses need not exist.
	}
	return open(c, t, "client", slices.Concat(c.ListenClientURLs, c.ListenClientHTTPURLs, c.AdvertiseClientURLs), log)
}

// Peers is Clients for TLS between nodes.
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
		// This is the directory that etcd uses, and where scripts look.
		if t.CertFile, t.KeyFile, err = selfSign(filepath.Join(c.DataDir, "fixtures", name), urls, c.SelfSignedYears, log); err != nil {
			return nil, err
		}
	}
	s := &Side{settings: t, base: &tls.Config{
		MinVersion: c.TLSMinVersion, MaxVersion: c.TLSMaxVersion, CipherSuites: c.CipherSuites,
		// A resumed session would skip the checks against the files as they are now.
		SessionTicketsDisabled: true,
	}}
	var errs [4]error
	s.serving, errs[0] = load(log, parsePair, t.CertFile, t.KeyFile)
	s.dialing, errs[1] = load(log, parsePair, t.ClientCertFile, t.ClientKeyFile)
	s.authorities, errs[2] = load(log, parseAuthorities, t.TrustedCAFile)
	s.revoked, errs[3] = load(log, parseRevoked, t.CRLFile)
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
		c.ClientAuth = tls.RequireAndVerifyClientCert
		c.ClientCAs = s.authorities.lastGood()
		c.VerifyConnection = func(state tls.ConnectionState) error {
			if err := s.verifyPeer(state); err != nil || s.addresses == nil {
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
	c.ServerName = host
	c.RootCAs = s.authorities.lastGood()
	c.InsecureSkipVerify = s.settings.Auto
	c.GetClientCertificate = present(s.dialing.lastGood())
	c.VerifyConnection = s.verifyPeer
	return c
}

// present returns a callback that sends the certificate even if the server asks for one from other
// authorities. The server's log then says what is wrong with it, and not that none was sent.
func present(cert *tls.Certificate) func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return cmp.Or(cert, new(tls.Certificate)), nil
	}
}

// ForCommand returns the configuration with which a command or a store calls members' client URLs.
func ForCommand(c config.Client) (*tls.Config, error) {
	log := slog.New(slog.DiscardHandler)
	pair, err := load(log, parsePair, c.Cert, c.Key)
	if err != nil {
		return nil, fmt.Errorf("%w; check --cert and --key", err)
	}
	authorities, err := load(log, parseAuthorities, c.CACert)
	if err != nil {
		return nil, fmt.Errorf("%w; check --cacert", err)
	}
	return &tls.Config{RootCAs: authorities.lastGood(), InsecureSkipVerify: c.SkipVerify, GetClientCertificate: present(pair.lastGood())}, nil
}
