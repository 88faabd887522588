package statuspage

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
)

func TestATokenComesBeforeACertificateAndAnUnverifiedOneCountsForNothing(t *testing.T) {
	chain := []*x509.Certificate{{Subject: pkix.Name{CommonName: "root"}}}
	verified := &tls.ConnectionState{PeerCertificates: chain, VerifiedChains: [][]*x509.Certificate{chain}}
	for _, test := range []struct {
		header string
		tls    *tls.ConnectionState
		want   auth.Credentials
	}{
		{},
		{"t", nil, auth.Credentials{Token: "t", HasToken: true}},
		{"Bearer t", verified, auth.Credentials{Token: "t", HasToken: true}},
		{"", verified, auth.Credentials{CommonName: "root", HasCertificate: true}},
		{"", &tls.ConnectionState{PeerCertificates: chain}, auth.Credentials{}},
	} {
		if got := credentialsOf(&http.Request{Header: http.Header{"Authorization": {test.header}}, TLS: test.tls}); got != test.want {
			t.Errorf("got %+v, want %+v", got, test.want)
		}
	}
}

// None of these requests gets as far as the member.
func TestEveryAnswerHasThePolicyAndIsClosedToOtherOrigins(t *testing.T) {
	for _, test := range []struct {
		method, path, body string
		want               int
	}{
		{http.MethodGet, "", "", http.StatusOK},
		{http.MethodGet, "missing", "", http.StatusNotFound},
		{http.MethodPost, "status", "", http.StatusMethodNotAllowed},
		{http.MethodPost, "login", "not JSON", http.StatusBadRequest},
		{http.MethodPost, "login", `{"Name":"` + strings.Repeat("n", maxLoginBytes) + `"}`, http.StatusBadRequest},
	} {
		w := httptest.NewRecorder()
		w.Header().Set("Access-Control-Allow-Origin", "*")
		Handler(nil).ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), test.method, Prefix+test.path, strings.NewReader(test.body)))
		if h := w.Header(); w.Code != test.want || h.Get("Content-Security-Policy") != policy || h.Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("%s %s: got status %d and the headers %v", test.method, test.path, w.Code, h)
		}
	}
}
