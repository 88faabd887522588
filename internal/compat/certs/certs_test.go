package certs

import (
	"bytes"
	"context"
	"crypto/x509"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newPair returns a self-signed certificate and its key, in PEM.
func newPair(t *testing.T, dir string) (cert, key []byte) {
	t.Helper()
	certFile, keyFile, err := selfSign(dir, nil, 1, quiet)
	must(t, err)
	cert, err = os.ReadFile(certFile)
	must(t, err)
	key, err = os.ReadFile(keyFile)
	must(t, err)
	return cert, key
}

func TestASelfSignedPairIsKeptWhileItIsGood(t *testing.T) {
	dir := t.TempDir()
	certFile, keyFile := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	first, _ := newPair(t, dir)
	if again, _ := newPair(t, dir); !bytes.Equal(first, again) {
		t.Error("a good pair was replaced")
	}
	if info, err := os.Stat(keyFile); err != nil || info.Mode() != 0o600 {
		t.Errorf("the key is %v, %v", info.Mode(), err)
	}
	for name, spoil := range map[string]func() error{
		"expired":   func() error { return writePair(selfSigned(nil, -1), certFile, keyFile) },
		"cut short": func() error { return os.Truncate(keyFile, 0) },
	} {
		must(t, spoil())
		cert, key := newPair(t, dir)
		if pair, err := parsePair([][]byte{cert, key}); err != nil || time.Until(pair.Leaf.NotAfter) < 360*24*time.Hour {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestPEMAsPeopleSaveIt(t *testing.T) {
	a, key := newPair(t, t.TempDir())
	b, _ := newPair(t, t.TempDir())
	want := x509.NewCertPool()
	want.AppendCertsFromPEM(append(bytes.Clone(a), b...))
	for name, save := range map[string]func(string) string{
		"Windows":        func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
		"with a preface": func(s string) string { return "subject=O = etcd\n\n" + s + "\n" },
	} {
		if got, err := parseAuthorities([][]byte{[]byte(save(string(a)) + save(string(b)))}); err != nil || !got.Equal(want) {
			t.Errorf("%s: authorities: %v", name, err)
		}
		if _, err := parsePair([][]byte{[]byte(save(string(a))), []byte(save(string(key)))}); err != nil {
			t.Errorf("%s: pair: %v", name, err)
		}
	}
	for name, text := range map[string]string{
		"empty": "", "a key": string(key), "cut short": string(a) + string(b[:100]), "run together": strings.TrimSpace(string(a)) + string(b),
	} {
		if _, err := parseAuthorities([][]byte{[]byte(text)}); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

// hosts resolves both ways, and never answers for slow.example.
type hosts map[string]string

func (h hosts) LookupHost(ctx context.Context, host string) ([]string, error) {
	if host == "slow.example" {
		<-ctx.Done()
	}
	return strings.Fields(h[host]), ctx.Err()
}

func (h hosts) LookupAddr(_ context.Context, addr string) ([]string, error) {
	return strings.Fields(h[addr]), nil
}

func TestACertificateIsShownFromAHostThatItNames(t *testing.T) {
	zone := hosts{"a.example": "192.0.2.9 192.0.2.1", "b.example": "192.0.2.2", "192.0.2.1": "A.pods.svc.example."}
	for names, want := range map[string]bool{
		"": true, "192.0.2.1": true, "192.0.2.2 a.example": true, "slow.example a.example": true, "a.pods.svc.example": true, "*.svc.example": true,
		"192.0.2.2": false, "b.example": false, "*.vc.example": false, "svc.example": false,
	} {
		var cert x509.Certificate
		for name := range strings.FieldsSeq(names) {
			if ip := net.ParseIP(name); ip != nil {
				cert.IPAddresses = append(cert.IPAddresses, ip)
			} else {
				cert.DNSNames = append(cert.DNSNames, name)
			}
		}
		if err := checkAddress(t.Context(), &cert, &net.TCPAddr{IP: net.ParseIP("192.0.2.1")}, zone); (err == nil) != want {
			t.Errorf("%q: got %v", names, err)
		}
	}
}
