// Package statuspage serves the status page: its files to anyone, and what it shows to
// root alone while auth is on. It changes nothing in the cluster.
package statuspage

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver"
	"github.com/hmetcd/hmetcd/internal/etcdserver/admin"
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
)

const (
	// Prefix is where the page is served.
	Prefix = "/ui/"

	// policy lets the page run its own files and nothing else, whatever a key holds.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'none'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

	maxLoginBytes = 64 << 10
	// leaderTimeout is short, since the page has most to say when there is no leader.
	leaderTimeout = 2 * time.Second
)

//go:embed page
var files embed.FS

type site struct {
	member *etcdserver.Member
	// overviewTurn has a token while an overview is made. One can take megabytes, so they take turns.
	overviewTurn chan struct{}
}

// Handler serves all that is under Prefix.
func Handler(m *etcdserver.Member) http.Handler {
	s, mux := &site{m, make(chan struct{}, 1)}, http.NewServeMux()
	page, _ := fs.Sub(files, "page") // It fails only for a malformed name.
	mux.Handle("GET "+Prefix, http.StripPrefix(Prefix, http.FileServerFS(page)))
	mux.HandleFunc("GET "+Prefix+"status", s.serveStatus)
	mux.HandleFunc("POST "+Prefix+"login", s.serveLogin)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		// --cors is for the gateway. No other origin has a use for these answers.
		h.Del("Access-Control-Allow-Origin")
		h.Set("Content-Security-Policy", policy)
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func (s *site) serveStatus(w http.ResponseWriter, r *http.Request) {
	switch err := s.member.Auth.Permit(request.WithCredentials(r.Context(), credentialsOf(r)), auth.Rights.Root); {
	case errors.Is(err, auth.ErrPermissionDenied):
		http.Error(w, "This page shows keys, so it needs the root role.", http.StatusForbidden)
		return
	case err != nil:
		http.Error(w, "Auth is on. Log in as a user with the root role.", http.StatusUnauthorized)
		return
	}
	stats, err := s.member.Stats(r.Context())
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	status := localStatus(s.member.Cluster, s.member.Admin.Cluster(), stats)
	if overview, err := s.overview(r.Context()); err == nil {
		status.add(overview)
	}
	writeJSON(w, status)
}

func (s *site) overview(ctx context.Context) (admin.Overview, error) {
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	select {
	case s.overviewTurn <- struct{}{}:
		defer func() { <-s.overviewTurn }()
		return s.member.Admin.Overview(ctx)
	case <-ctx.Done():
		return admin.Overview{}, ctx.Err()
	}
}

// credentialsOf takes what gRPC would: a token, or else a verified certificate.
func credentialsOf(r *http.Request) auth.Credentials {
	if token := r.Header.Get("Authorization"); token != "" {
		return auth.Credentials{Token: strings.TrimPrefix(token, "Bearer "), HasToken: true}
	}
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		return auth.Credentials{CommonName: r.TLS.VerifiedChains[0][0].Subject.CommonName, HasCertificate: true}
	}
	return auth.Credentials{}
}

// serveLogin stands in for the gateway's, which may be turned off.
func (s *site) serveLogin(w http.ResponseWriter, r *http.Request) {
	var login struct{ Name, Password string }
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxLoginBytes)).Decode(&login); err != nil {
		http.Error(w, "Send a name and a password as JSON: "+err.Error(), http.StatusBadRequest)
		return
	}
	switch granted, err := s.member.Auth.Authenticate(r.Context(), &pb.AuthenticateRequest{Name: login.Name, Password: login.Password}); {
	case errors.Is(err, auth.ErrLoginFailed), errors.Is(err, auth.ErrNoPassword):
		http.Error(w, "The name or the password is wrong.", http.StatusUnauthorized)
	case err != nil:
		http.Error(w, "Could not log in: "+err.Error(), http.StatusServiceUnavailable)
	default:
		writeJSON(w, granted.Token)
	}
}

func writeJSON[T status | string](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // It fails only if the visitor has left.
}
