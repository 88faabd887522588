package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// TLS is a node's TLS settings towards clients, or towards other nodes.
type TLS struct {
	CertFile, KeyFile string
	// ClientCertFile and ClientKeyFile, if set, are for the connections that this node opens.
	ClientCertFile, ClientKeyFile string
	TrustedCAFile, CRLFile        string
	ClientCertAuth, Auto          bool
	AllowedCNs, AllowedHostnames  []string
	SkipClientSANVerification     bool
}

// Verifies reports whether those who connect must show a certificate. As in etcd, naming a trusted
// authority is enough to require one.
func (t TLS) Verifies() bool { return t.ClientCertAuth || t.TrustedCAFile != "" }

func tlsVersion(text string) (uint16, error) {
	switch strings.ToUpper(strings.TrimSpace(text)) {
	case "":
		return 0, nil
	case "TLS1.2":
		return tls.VersionTLS12, nil
	case "TLS1.3":
		return tls.VersionTLS13, nil
	}
	return 0, errors.New("use TLS1.2 or TLS1.3")
}

func cipherSuites(text string) (ids []uint16, err error) {
	known := slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites())
	for _, item := range items(text) {
		name := strings.ToUpper(item)
		if strings.HasSuffix(name, "_POLY1305") {
			name += "_SHA256" // Older versions of Go named these suites without it.
		}
		i := slices.IndexFunc(known, func(s *tls.CipherSuite) bool { return s.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no suite %q; use names such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", item)
		}
		ids = append(ids, known[i].ID)
	}
	return ids, nil
}

func (d *draft) checkVersions() error {
	switch {
	case d.TLSMaxVersion != 0 && d.TLSMinVersion > d.TLSMaxVersion:
		return errorf("--tls-min-version is above --tls-max-version")
	case d.TLSMinVersion != tls.VersionTLS13 || len(d.CipherSuites) == 0:
	case d.given["cipher-suites"].etcdSkips || d.given["tls-min-version"].etcdSkips:
		d.ignore("cipher-suites", "only TLS 1.3 is allowed, whose suites cannot be chosen")
	default:
		return errorf("--cipher-suites cannot be chosen in TLS 1.3, which is all that --tls-min-version allows; leave one out")
	}
	return nil
}

// side holds the parts by which the TLS flags for clients and for peers differ: the prefix of flags
// such as cert-file, that of flags such as crl-file, and the flag that requires a certificate.
type side struct{ prefix, certPrefix, auth string }

var (
	clientSide = side{"", "client-", "client-cert-auth"}
	peerSide   = side{"peer-", "peer-", "peer-client-cert-auth"}
)

// ServesClientTLS reports whether any listener uses ClientTLS.
func (c *Config) ServesClientTLS() bool {
	return c.ListenClientURLs.Secure() || c.ListenClientHTTPURLs.Secure() || c.ListenMetricsURLs.Secure()
}

func (d *draft) checkClientTLS() error {
	listening := slices.Concat(d.ListenClientURLs, d.ListenClientHTTPURLs)
	return d.checkSide(clientSide, &d.ClientTLS, listening, d.ServesClientTLS())
}

func (d *draft) checkPeerTLS() error {
	t := &d.PeerTLS
	if err := d.checkSide(peerSide, t, d.ListenPeerURLs, d.ListenPeerURLs.Secure()); err != nil {
		return err
	}
	switch {
	case (t.ClientCertFile == "") != (t.ClientKeyFile == ""):
		return errorf("--peer-client-cert-file and --peer-client-key-file go together; give both or neither")
	case t.Auto && t.Verifies() && d.ListenPeerURLs.Secure():
		return errorf("--peer-auto-tls makes certificates that nobody can verify, as --peer-client-cert-auth or --peer-trusted-ca-file asks; " +
			"give --peer-cert-file and --peer-key-file, or leave those out")
	}
	return nil
}

// checkSide refuses TLS settings that would seem to protect a listener and would not. secure says
// whether any listener of this side uses TLS.
func (d *draft) checkSide(s side, t *TLS, listening URLs, secure bool) error {
	// In a file, etcd checks the clients' certificate and key only if a listener uses them.
	if unused := d.fromFile && s == clientSide && !secure; !unused && (t.CertFile == "") != (t.KeyFile == "") {
		return errorf("--%scert-file and --%[1]skey-file go together; give both or neither", s.prefix)
	}
	if t.Auto && t.CertFile != "" {
		t.Auto = false
		d.ignore(s.prefix+"auto-tls", "a certificate was given")
	}
	restricts := t.CRLFile != "" || len(t.AllowedCNs)+len(t.AllowedHostnames) > 0
	for _, u := range listening {
		if !Secure(u) && (t.CertFile != "" || t.Auto || t.Verifies() || restricts) {
			d.Notices = append(d.Notices, Notice{"a URL is served without TLS", u.String(), "the TLS settings apply to https and unixs only"})
		}
	}
	switch {
	case !secure:
	case t.CertFile == "" && !t.Auto:
		return errorf("listening on https or unixs needs --%scert-file and --%[1]skey-file, or --%[1]sauto-tls", s.prefix)
	case len(t.AllowedCNs) > 0 && len(t.AllowedHostnames) > 0:
		return errorf("--%scert-allowed-cn and --%[1]scert-allowed-hostname exclude each other; leave one out", s.certPrefix)
	case restricts && !t.Verifies():
		return errorf("--%scrl-file and the allowed names apply to certificates, and none is asked for; add --%strusted-ca-file", s.certPrefix, s.prefix)
	case t.ClientCertAuth && t.TrustedCAFile == "":
		d.Notices = append(d.Notices, Notice{"trusting every authority that this system trusts", d.given.origin(s.auth), "there is no --" + s.prefix + "trusted-ca-file"})
	}
	return nil
}
