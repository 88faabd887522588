package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/compat/config"
)

// selfSign returns the paths of the self-signed certificate and key in dir. It makes a new pair if
// there is none, or it has expired, or a crash left it incomplete.
func selfSign(dir string, urls config.URLs, years int, log *slog.Logger) (certFile, keyFile string, err error) {
	certFile = filepath.Join(dir, "cert.pem")
	keyFile = filepath.Join(dir, "key.pem")
	if pair, err := tls.LoadX509KeyPair(certFile, keyFile); err == nil && time.Now().Before(pair.Leaf.NotAfter) {
		return certFile, keyFile, nil
	}
	template := selfSigned(urls, years)
	if err := writePair(template, certFile, keyFile); err != nil {
		return "", "", fmt.Errorf("making a self-signed certificate: %w", err)
	}
	log.Info("made a self-signed certificate", "path", certFile, "not-after", template.NotAfter)
	return certFile, keyFile, nil
}

func selfSigned(urls config.URLs, years int) *x509.Certificate {
	template := &x509.Certificate{
		// It has no common name, because that would be taken for a user's name.
		Subject: pkix.Name{Organization: []string{"etcd"}},
		// A certificate that was made while the clock was ahead must still be valid once the clock
		// is corrected.
		NotBefore: time.Unix(0, 0),
		NotAfter:  time.Now().AddDate(years, 0, 0),
		// It is its own authority, so that a client can be told to trust it.
		IsCA: true, BasicConstraintsValid: true,
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	var hosts []string
	for _, u := range urls {
		hosts = append(hosts, u.Hostname())
	}
	slices.Sort(hosts)
	for _, host := range slices.Compact(hosts) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

func writePair(template *x509.Certificate, certFile, keyFile string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(certFile), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}), 0o600); err != nil {
		return err
	}
	return os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o644)
}
