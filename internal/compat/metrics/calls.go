package metrics

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

const codeCount = codes.Unauthenticated + 1

// calls counts what a gRPC server does.
type calls struct {
	started, handled, received, sent *prometheus.CounterVec
	latencies                        *prometheus.HistogramVec // nil unless asked for
	codec                            countingCodec

	// methods does not change once the server serves.
	methods map[string]*method
}

// method has its series looked up beforehand, so that a call hashes no labels.
type method struct {
	started, received, sent prometheus.Counter
	handled                 [codeCount]prometheus.Counter
	latency                 prometheus.Observer // may be nil
}

func newCalls(add promauto.Factory, extensive bool) *calls {
	labels := []string{"grpc_type", "grpc_service", "grpc_method"}
	counters := func(name, help string, more ...string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append(more, labels...))
	}
	c := &calls{
		started:  counters("grpc_server_started_total", "Calls begun."),
		handled:  counters("grpc_server_handled_total", "Calls ended, by their code.", "grpc_code"),
		received: counters("grpc_server_msg_received_total", "Messages received."),
		sent:     counters("grpc_server_msg_sent_total", "Messages sent."),
		codec: countingCodec{
			received: add.NewCounter(prometheus.CounterOpts{Name: "etcd_network_client_grpc_received_bytes_total", Help: "Bytes of messages from clients."}),
			sent:     add.NewCounter(prometheus.CounterOpts{Name: "etcd_network_client_grpc_sent_bytes_total", Help: "Bytes of messages to clients."}),
		},
		methods: map[string]*method{},
	}
	if extensive {
		c.latencies = add.NewHistogramVec(prometheus.HistogramOpts{Name: "grpc_server_handling_seconds", Help: "How long calls took."}, labels)
	}
	return c
}

// ServerOptions make a gRPC server count its calls, and the bytes that pass its codec. Expect must follow, before it serves.
func (m *Metrics) ServerOptions(codec encoding.CodecV2) []grpc.ServerOption {
	m.calls.codec.CodecV2 = codec
	return []grpc.ServerOption{grpc.UnaryInterceptor(m.calls.unary), grpc.StreamInterceptor(m.calls.stream), grpc.ForceServerCodecV2(m.calls.codec)}
}

// Expect starts the series of all the server's methods at zero, so that a rate shows the first error too.
func (m *Metrics) Expect(services map[string]grpc.ServiceInfo) {
	for service, info := range services {
		for _, each := range info.Methods {
			m.calls.methods["/"+service+"/"+each.Name] = m.calls.newMethod(kindOf(each), service, each.Name)
		}
	}
}

func kindOf(m grpc.MethodInfo) string {
	switch {
	case m.IsClientStream && m.IsServerStream:
		return "bidi_stream"
	case m.IsClientStream:
		return "client_stream"
	case m.IsServerStream:
		return "server_stream"
	}
	return "unary"
}

func (c *calls) newMethod(labels ...string) *method {
	m := &method{started: c.started.WithLabelValues(labels...), received: c.received.WithLabelValues(labels...), sent: c.sent.WithLabelValues(labels...)}
	for code := range codeCount {
		m.handled[code] = c.handled.WithLabelValues(append([]string{code.String()}, labels...)...)
	}
	if c.latencies != nil {
		m.latency = c.latencies.WithLabelValues(labels...)
	}
	return m
}

func (m *method) begin() (start time.Time) {
	m.started.Inc()
	if m.latency != nil {
		start = time.Now()
	}
	return start
}

func (m *method) end(ctx context.Context, start time.Time, err error) {
	code := status.Code(err)
	// However a handler learns that its client has left, that is no failure of the server's.
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		code = codes.Canceled
	}
	m.handled[code].Inc()
	if m.latency != nil {
		m.latency.Observe(time.Since(start).Seconds())
	}
}

func (c *calls) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	m := c.methods[info.FullMethod]
	start := m.begin()
	m.received.Inc()
	response, err := handle(ctx, request)
	if err == nil {
		m.sent.Inc()
	}
	m.end(ctx, start, err)
	return response, err
}

func (c *calls) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	m := c.methods[info.FullMethod]
	start := m.begin()
	err := handle(server, countingStream{stream, m})
	m.end(stream.Context(), start, err)
	return err
}

type countingStream struct {
	grpc.ServerStream
	method *method
}

func (s countingStream) SendMsg(message any) error {
	return countIfDone(s.method.sent, s.ServerStream.SendMsg(message))
}

func (s countingStream) RecvMsg(message any) error {
	return countIfDone(s.method.received, s.ServerStream.RecvMsg(message))
}

func countIfDone(c prometheus.Counter, err error) error {
	if err == nil {
		c.Inc()
	}
	return err
}

// countingCodec learns the messages' sizes where they are known already.
type countingCodec struct {
	encoding.CodecV2
	received, sent prometheus.Counter
}

func (c countingCodec) Marshal(message any) (mem.BufferSlice, error) {
	data, err := c.CodecV2.Marshal(message)
	c.sent.Add(float64(data.Len()))
	return data, err
}

func (c countingCodec) Unmarshal(data mem.BufferSlice, message any) error {
	c.received.Add(float64(data.Len()))
	return c.CodecV2.Unmarshal(data, message)
}
