// Package bootstraptest stands in for the running members that a starting node asks for their greetings.
package bootstraptest

import (
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// Greeters starts, for each peer URL, a server on loopback that answers with that URL's greeting.
// The Dialer that it returns reaches those servers, and fails at once for any other URL.
func Greeters(t *testing.T, greetings map[string]bootstrap.Greeting) peer.Dialer {
	t.Helper()
	addresses := map[string]string{}
	for url, greeting := range greetings {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		addresses[url] = listener.Addr().String()
		transport := peer.NewTransport(peer.Config{
			Cluster: greeting.Cluster, Self: greeting.Member, Loop: loop.NewReal(), Listeners: []net.Listener{listener}, Logger: slog.New(slog.DiscardHandler),
			Greet: func(context.Context, []byte) ([]byte, error) { return json.Marshal(greeting) },
		})
		transport.Start()
		t.Cleanup(transport.Close)
	}
	return func(ctx context.Context, url string) (net.Conn, error) {
		address, running := addresses[url]
		if !running {
			return nil, peer.ErrUnreachable
		}
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
}
