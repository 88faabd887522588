package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Certificate is a certificate and its key, in memory and in PEM files.
type Certificate struct {
	tls.Certificate
	CertFile, KeyFile string
}

// Authority is a certificate authority that lasts as long as a test. Its CertFile is what to trust.
type Authority struct {
	Certificate
	t T
}

// NewAuthority returns an authority that nothing trusts yet.
func NewAuthority(t T) *Authority {
	t.Helper()
	a := &Authority{t: t}
	a.Certificate = a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority " + rand.Text()},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	})
	return a
}

// Issue returns a certificate for a server or a client, valid for the given addresses and host names.
func (a *Authority) Issue(commonName string, hosts ...string) Certificate {
	a.t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: commonName},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.sign(template)
}

// sign lets the first certificate sign itself.
func (a *Authority) sign(template *x509.Certificate) Certificate {
	a.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(a.t, "making a key", err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, parentKey := a.Leaf, a.PrivateKey
	if parent == nil {
		parent, parentKey = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	Check(a.t, "signing a certificate", err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Check(a.t, "encoding a key", err)

	c := Certificate{
		CertFile: a.write("cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		KeyFile:  a.write("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}
	c.Certificate, err = tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	Check(a.t, "reading a certificate back", err)
	return c
}

// Revoke returns the path of a new revocation list, in DER, that has these certificates and no others.
func (a *Authority) Revoke(certs ...Certificate) string {
	a.t.Helper()
	list := &x509.RevocationList{Number: big.NewInt(time.Now().UnixNano()), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(24 * time.Hour)}
	for _, c := range certs {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, x509.RevocationListEntry{SerialNumber: c.Leaf.SerialNumber, RevocationTime: time.Now()})
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, a.Leaf, a.PrivateKey.(*ecdsa.PrivateKey))
	Check(a.t, "signing a revocation list", err)
	return a.write("revoked.crl", der)
}

func (a *Authority) write(name string, data []byte) string {
	path := filepath.Join(a.t.TempDir(), name)
	Check(a.t, "writing "+name, os.WriteFile(path, data, 0o600))
	return path
}

// Config returns the settings of a client that trusts this authority, and shows a certificate if given one.
func (a *Authority) Config(shown ...Certificate) *tls.Config {
	c := &tls.Config{RootCAs: x509.NewCertPool()}
	c.RootCAs.AddCert(a.Leaf)
	for _, cert := range shown {
		c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert.Certificate, nil }
	}
	return c
}

// Flags returns etcdctl's flags for what Config does.
func (a *Authority) Flags(shown Certificate) []string {
	return []string{"--cacert=" + a.CertFile, "--cert=" + shown.CertFile, "--key=" + shown.KeyFile}
}
