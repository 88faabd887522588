package web

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
	"net/http"
	"sync"
	"time"
)

// headerTimeout is how long a client has to send its headers, as in etcd. A body has no timeout,
// since a stream's requests may pause for any time.
const headerTimeout = 5 * time.Minute

// Server serves a handler over HTTP/1.1 and HTTP/2.
type Server struct {
	http *http.Server
	// abandon ends the contexts of all requests.
	abandon context.CancelFunc
	// running is read-locked by each handler while it runs. Shutdown locks it and never unlocks it,
	// which waits for the WebSockets that http.Server forgets.
	running sync.RWMutex
}

// Monitoring returns the server for --listen-metrics-urls.
func (s *Site) Monitoring() *Server { return s.newServer(s.monitoring()) }

// Clients returns the server for the client URLs.
func (s *Site) Clients() *Server { return s.newServer(s.clients()) }

func (s *Site) newServer(handler http.Handler) *Server {
	base, abandon := context.WithCancel(context.Background())
	server := &Server{abandon: abandon}
	server.http = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !server.running.TryRLock() {
				http.Error(w, "the server has stopped", http.StatusServiceUnavailable)
				return
			}
			defer server.running.RUnlock()
			handler.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return base },
		ReadHeaderTimeout: headerTimeout,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: int(min(s.Config.MaxConcurrentStreams, math.MaxInt32))},
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	return server
}

// Serve accepts clients on l until Shutdown, and closes l.
func (s *Server) Serve(l net.Listener) error {
	if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Shutdown lets requests finish until ctx ends, and then closes every
// connection, WebSockets too. Once it returns, no handler is running.
func (s *Server) Shutdown(ctx context.Context) {
	_ = s.http.Shutdown(ctx) // What it could not wait for is closed next.
	_ = s.http.Close()
	s.abandon()
	s.running.Lock()
}
