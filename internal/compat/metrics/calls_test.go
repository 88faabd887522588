package metrics

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// expectingKV returns calls that expect a unary method and a streaming one.
func expectingKV() (*calls, *prometheus.Registry) {
	registry := prometheus.NewRegistry()
	m := &Metrics{calls: newCalls(promauto.With(registry), true)}
	m.Expect(map[string]grpc.ServiceInfo{"KV": {Methods: []grpc.MethodInfo{{Name: "Put"}, {Name: "Watch", IsClientStream: true, IsServerStream: true}}}})
	return m.calls, registry
}

// expectSeries compares the series that are not zero, each written as its name, its labels' values and its count.
func expectSeries(t *testing.T, registry *prometheus.Registry, want ...string) {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, family := range families {
		for _, metric := range family.Metric {
			line := strings.TrimPrefix(family.GetName(), "grpc_server_")
			for _, label := range metric.Label {
				line += " " + label.GetValue()
			}
			if count := uint64(metric.Counter.GetValue()) + metric.Histogram.GetSampleCount(); count > 0 {
				got = append(got, fmt.Sprint(line, " ", count))
			}
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got the series %q, want %q", got, want)
	}
}

func TestACallWhoseClientHasLeftIsNoFailureOfTheServers(t *testing.T) {
	c, registry := expectingKV()
	left, leave := context.WithCancel(t.Context())
	leave()
	for _, ctx := range []context.Context{t.Context(), left} {
		for _, result := range []error{nil, status.Error(codes.Unavailable, "")} {
			handle := func(context.Context, any) (any, error) { return nil, result }
			if _, err := c.unary(ctx, nil, &grpc.UnaryServerInfo{FullMethod: "/KV/Put"}, handle); !errors.Is(err, result) {
				t.Errorf("got the error %v, want %v", err, result)
			}
		}
	}
	expectSeries(t, registry,
		"handled_total Canceled Put KV unary 1", "handled_total OK Put KV unary 2", "handled_total Unavailable Put KV unary 1",
		"handling_seconds Put KV unary 4", "msg_received_total Put KV unary 4", "msg_sent_total Put KV unary 2", "started_total Put KV unary 4")
}

// halfClosed is a stream whose client sends no more, and still receives.
type halfClosed struct{ grpc.ServerStream }

func (halfClosed) Context() context.Context { return context.Background() }
func (halfClosed) RecvMsg(any) error        { return io.EOF }
func (halfClosed) SendMsg(any) error        { return nil }

func TestAStreamCountsOnlyTheMessagesThatPass(t *testing.T) {
	c, registry := expectingKV()
	err := c.stream(nil, halfClosed{}, &grpc.StreamServerInfo{FullMethod: "/KV/Watch"}, func(_ any, s grpc.ServerStream) error {
		return errors.Join(s.SendMsg(nil), s.SendMsg(nil), s.RecvMsg(nil))
	})
	if !errors.Is(err, io.EOF) {
		t.Errorf("got the error %v", err)
	}
	expectSeries(t, registry,
		"handled_total Unknown Watch KV bidi_stream 1", "handling_seconds Watch KV bidi_stream 1",
		"msg_sent_total Watch KV bidi_stream 2", "started_total Watch KV bidi_stream 1")
}
