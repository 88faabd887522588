package certs

import (
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"
)

func TestASelfSignedCertificateOutlastsAClockThatIsSetBack(t *testing.T) {
	text, _ := newPair(t, t.TempDir())
	block, _ := pem.Decode(text)
	cert, err := x509.ParseCertificate(block.Bytes)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(cert)
	_, err = cert.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: time.Now().AddDate(-10, 0, 0)})
	must(t, err)
}
