package web

import (
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	oldGatewayPrefix = "/v3beta/"
	// commonNameRefusal is etcd's exact text, because operators search for it.
	commonNameRefusal = "CommonName of client sending a request against gateway will be ignored and not used as expected"
)

// allowList holds host names or origins, which match in any letter case. An empty list, or one with
// "*", allows all.
type allowList []string

func (l allowList) allowsAll() bool { return len(l) == 0 || slices.Contains(l, "*") }

func (l allowList) allows(name string) bool { return l.allowsAll() || l.lists(name) }

// lists reports whether the name itself is in the list, not just allowed by "*".
func (l allowList) lists(name string) bool {
	return slices.ContainsFunc(l, func(entry string) bool { return strings.EqualFold(entry, name) })
}

// guard wraps the handlers of the client URLs. It maps the old /v3beta/ paths to /v3/, refuses the
// requests that must not reach them, and sets the CORS headers.
func (s *Site) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if rest, ok := strings.CutPrefix(r.URL.Path, oldGatewayPrefix); ok {
			r.URL.Path = gatewayPrefix + rest
		}
		// Under TLS the certificate already ties the host's name to this server.
		if host := hostName(r); r.TLS == nil && !allowList(s.Config.HostWhitelist).allows(host) {
			s.Log.Warn("refused an HTTP request for a host that is not in --host-whitelist", "host", host)
			http.Error(w, fmt.Sprintf("The host %q is not in --host-whitelist, which guards against DNS rebinding (CVE-2018-5702). Add it there, or use TLS.", host),
				http.StatusMisdirectedRequest)
			return
		}
		if len(s.Config.CORS) == 0 && strings.HasPrefix(r.URL.Path, gatewayPrefix) && s.isFromForeignPage(r) && !s.Member.AuthEnabled() {
			http.Error(w, "While auth is off, another site's page may use the gateway only if --cors names its origin, or is *.", http.StatusForbidden)
			return
		}
		if s.namesUserToGateway(r) {
			http.Error(w, commonNameRefusal, http.StatusBadRequest)
			return
		}
		allowOrigin(w.Header(), s.Config.CORS, r.Header.Get("Origin"))
		if r.Method != http.MethodOptions {
			next.ServeHTTP(w, r)
		}
	})
}

// isFromForeignPage reports whether a browser sent the request for a page that is
// neither local nor this member's. Any site could otherwise read and write the keys
// of a member that its visitor can reach, even one that listens only on loopback.
func (s *Site) isFromForeignPage(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return false
	}
	page, err := url.Parse(origin)
	switch {
	case err != nil:
		return true
	case isLoopback(page.Hostname()):
		return false
	case !strings.EqualFold(page.Host, r.Host):
		return true
	}
	// The page has this member's host and port. But by DNS rebinding a site can point its own name
	// at loopback, so for a local client without TLS the name must be one that the operator gave.
	client, _, _ := net.SplitHostPort(r.RemoteAddr)
	advertised := slices.ContainsFunc(s.Config.AdvertiseClientURLs, func(u *url.URL) bool { return strings.EqualFold(u.Hostname(), page.Hostname()) })
	return r.TLS == nil && isLoopback(client) && !advertised && !allowList(s.Config.HostWhitelist).lists(page.Hostname())
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func hostName(r *http.Request) string {
	if host, _, err := net.SplitHostPort(r.Host); err == nil {
		return host
	}
	return r.Host
}

// namesUserToGateway reports whether a request to the gateway comes with a certificate that would
// make its client a user over gRPC. The gateway identifies users only by tokens, so such a request
// is refused, as in etcd.
func (s *Site) namesUserToGateway(r *http.Request) bool {
	return r.TLS != nil && s.Config.ClientTLS.ClientCertAuth && s.Config.EnableGateway &&
		strings.HasPrefix(r.URL.Path, gatewayPrefix) && s.Member.AuthEnabled() &&
		slices.ContainsFunc(r.TLS.VerifiedChains, func(chain []*x509.Certificate) bool { return chain[0].Subject.CommonName != "" })
}

// allowOrigin sets the CORS headers, if the origin is allowed.
func allowOrigin(h http.Header, origins allowList, origin string) {
	if origins.allowsAll() {
		origin = "*"
	} else {
		h.Set("Vary", "Origin")
	}
	if origins.allows(origin) {
		h.Set("Access-Control-Allow-Origin", origin)
		h.Set("Access-Control-Allow-Methods", "POST, GET, OPTIONS, PUT, DELETE")
		h.Set("Access-Control-Allow-Headers", "accept, content-type, authorization")
	}
}
