package web

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat"
	"github.com/hmetcd/hmetcd/internal/compat/check"
	"github.com/hmetcd/hmetcd/internal/compat/relay"
	"github.com/hmetcd/hmetcd/internal/compat/rpc"
)

const (
	gatewayPrefix = "/v3/"

	// A request's JSON may be jsonGrowth times as large as the largest message that gRPC receives.
	// Base64 needs 4/3, and the rest is for field names and spacing.
	jsonGrowth = 4
)

// anySize lifts gRPC's default limit on the size of a response.
var anySize = grpc.MaxCallRecvMsgSize(math.MaxInt32)

// gateway turns JSON requests into gRPC calls. As in etcd, the library grpc-gateway matches paths,
// converts headers and statuses, and frames responses. The requests are read here and not by its
// generated handlers, because those accept any size and hang on bad JSON in a stream.
type gateway struct {
	api       grpc.ClientConnInterface
	relay     *relay.Calls
	budget    *admission.Budget
	mux       *runtime.ServeMux
	marshaler *marshaler
	origins   allowList
	// limit is the most bytes of JSON that one request may have.
	limit int64
}

func (s *Site) newGateway() *gateway {
	c := s.Config
	g := &gateway{api: s.API, relay: s.Relay, budget: s.Budget, marshaler: newMarshaler(), origins: c.CORS, limit: jsonGrowth * int64(rpc.MaxMessage(c))}
	g.mux = runtime.NewServeMux(runtime.WithMarshalerOption(runtime.MIMEWildcard, g.marshaler), runtime.WithDisableHTTPMethodOverride())
	for path, to := range routes() {
		serve := func(w http.ResponseWriter, r *http.Request, _ map[string]string) { g.serve(w, r, to) }
		if err := g.mux.HandlePath(http.MethodPost, path, serve); err != nil {
			panic(fmt.Sprintf("routing %s: %v", path, err))
		}
	}
	return g
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if websocket.IsWebSocketUpgrade(r) {
		serveSocket(w, r, g.origins, g.mux)
		return
	}
	g.mux.ServeHTTP(w, r)
}

// serve serves one POST, or one WebSocket that has been made to look like one.
func (g *gateway) serve(w http.ResponseWriter, r *http.Request, to route) {
	ctx, err := runtime.AnnotateContext(r.Context(), g.mux, r, to.method)
	if err != nil {
		runtime.HTTPError(r.Context(), g.mux, g.marshaler, w, r, err)
		return
	}
	// To hang up on a client, its write deadline is set in the past.
	ctx, call := g.relay.Open(markCertified(ctx, r, to), func() { _ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0)) })
	defer call.Close()
	out := &relayWriter{ResponseWriter: w, marshaler: g.marshaler, call: call}
	var md runtime.ServerMetadata
	switch {
	case to.streamsRequests:
		err = g.serveBidiStream(ctx, out, r, to)
	case to.streamsResponses:
		err = g.serveServerStream(ctx, out, r, to)
	default:
		err = g.serveUnary(ctx, out, r, to, &md)
	}
	if err != nil {
		runtime.HTTPError(runtime.NewServerMetadataContext(ctx, md), g.mux, g.marshaler, w, r, err)
	}
}

// markCertified lets a client with a verified certificate list the members, as it could over gRPC.
// Patroni does that before it logs in. The metadata is first removed from every call, so that a
// client cannot supply it in a header.
func markCertified(ctx context.Context, r *http.Request, to route) context.Context {
	md, _ := metadata.FromOutgoingContext(ctx)
	md.Delete(compat.CertifiedKey)
	ctx = metadata.NewOutgoingContext(ctx, md)
	if to.method == pb.Cluster_MemberList_FullMethodName && r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		ctx = metadata.AppendToOutgoingContext(ctx, compat.CertifiedKey, "true")
	}
	return ctx
}

// serveUnary serves one request that has one response. Like the two functions for streams, it
// returns an error only if it has written nothing.
func (g *gateway) serveUnary(ctx context.Context, w *relayWriter, r *http.Request, to route, md *runtime.ServerMetadata) error {
	request, reservation, err := g.readSingleRequest(r, to)
	if err != nil {
		return err
	}
	response := to.response.New().Interface()
	err = g.api.Invoke(ctx, to.method, request, response, anySize, grpc.Header(&md.HeaderMD), grpc.Trailer(&md.TrailerMD))
	reservation.Release()
	if err != nil {
		return err
	}
	w.expect(response)
	runtime.ForwardResponseMessage(runtime.NewServerMetadataContext(ctx, *md), g.mux, g.marshaler, w, r, response)
	return nil
}

// readSingleRequest decodes the first JSON value of the body. An empty body is an empty request.
// The caller releases the reservation for the request's memory.
func (g *gateway) readSingleRequest(r *http.Request, to route) (request proto.Message, reservation *admission.Reservation, err error) {
	if r.ContentLength > g.limit {
		return nil, nil, tooLarge(g.limit)
	}
	text, err := newDecoder(r.Body, g.limit).nextText()
	if errors.Is(err, io.EOF) {
		text = emptyJSON
	} else if err != nil {
		return nil, nil, err
	}
	// The rest of the body must be read, because only then does net/http notice that a client has
	// left, as one that waits for a lock may.
	if socket, ok := r.Body.(*socketBody); ok {
		socket.ignoreRest()
	} else if _, err := io.CopyN(io.Discard, r.Body, g.limit); err == nil {
		return nil, nil, tooLarge(g.limit)
	}
	// A decoded Txn can be far larger than its text, so its size is estimated first. Keys and
	// values are in base64, so every brace opens an object, and each compare or operation has one
	// or two of those.
	var size int64
	if to.method == pb.KV_Txn_FullMethodName {
		size = check.PartBytes * int64(bytes.Count(text, []byte("{")))
	}
	request = to.request.New().Interface()
	var malformed error
	if reservation, err = g.budget.ForRequest(r.Context(), size, func() { malformed = unmarshal(text, request) }); err != nil {
		return nil, nil, rpc.RequestRefusal(err)
	}
	if malformed != nil {
		reservation.Release()
		return nil, nil, malformed
	}
	return request, reservation, nil
}

// serveServerStream serves one request that has many responses.
func (g *gateway) serveServerStream(ctx context.Context, w *relayWriter, r *http.Request, to route) error {
	request, reservation, err := g.readSingleRequest(r, to)
	if err != nil {
		return err
	}
	defer reservation.Release()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := g.api.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, to.method, anySize)
	if err != nil {
		return err
	}
	// A failure to send also ends the stream, so forwardResponses reports it.
	_ = stream.SendMsg(request)
	g.forwardResponses(ctx, w, r, to, stream)
	return nil
}

// serveBidiStream serves a stream with many requests and many responses.
func (g *gateway) serveBidiStream(ctx context.Context, w *relayWriter, r *http.Request, to route) error {
	body, interrupt, err := g.streamBody(w, r)
	if err != nil {
		return err
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	defer interrupt()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := g.api.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, to.method, anySize)
	if err != nil {
		return err
	}
	sending.Go(func() {
		if err := forwardRequests(stream, newDecoder(body, g.limit), to); err != nil {
			cancel(err)
		}
	})
	g.forwardResponses(ctx, w, r, to, stream)
	return nil
}

// streamBody returns a request body that may be read while the response is being written, and a
// function that interrupts a blocked read of it.
func (g *gateway) streamBody(w http.ResponseWriter, r *http.Request) (body io.Reader, interrupt func(), err error) {
	if socket, ok := r.Body.(*socketBody); ok {
		return socket, socket.ignoreRest, nil
	}
	if 0 <= r.ContentLength && r.ContentLength <= g.limit {
		whole, err := io.ReadAll(r.Body)
		if err != nil {
			return nil, nil, status.Error(codes.InvalidArgument, err.Error())
		}
		return bytes.NewReader(whole), func() {}, nil
	}
	if r.ProtoMajor == 1 {
		// The interruption leaves the connection unfit for another request.
		w.Header().Set("Connection", "close")
	}
	control := http.NewResponseController(w)
	return r.Body, func() { _ = control.SetReadDeadline(time.Now()) }, control.EnableFullDuplex()
}

// forwardRequests sends the body's requests on the stream until there are no more. As in etcd,
// malformed JSON only ends the requests, and the responses go on. If it comes in place of the first
// request, it fails the call.
func forwardRequests(stream grpc.ClientStream, requests *decoder, to route) error {
	for sent := 0; ; sent++ {
		request := to.request.New().Interface()
		err := requests.next(request)
		if errors.Is(err, io.EOF) || sent > 0 && status.Code(err) == codes.InvalidArgument {
			return stream.CloseSend()
		}
		if err != nil {
			return err
		}
		if err := stream.SendMsg(request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// forwardResponses writes a stream's responses, and then the error that ends it.
func (g *gateway) forwardResponses(ctx context.Context, w *relayWriter, r *http.Request, to route, stream grpc.ClientStream) {
	header, _ := stream.Header() // RecvMsg returns the same error.
	runtime.ForwardResponseStream(runtime.NewServerMetadataContext(ctx, runtime.ServerMetadata{HeaderMD: header}), g.mux, g.marshaler, w, r, func() (proto.Message, error) {
		response := to.response.New().Interface()
		err := stream.RecvMsg(response)
		if status.Code(err) == codes.Canceled {
			if cause, ok := status.FromError(context.Cause(ctx)); ok && cause != nil {
				err = cause.Err()
			}
		}
		if err == nil {
			w.expect(response)
		}
		return response, err
	})
}
