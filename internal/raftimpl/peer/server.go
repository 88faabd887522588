package peer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	// maxStreams bounds one peer's calls in progress. More wait at the caller.
	maxStreams = 1024
	// A hello is all that a stream's headers have to carry.
	maxHeaderListBytes = 8 << 10
)

func (t *Transport) newServer() *grpc.Server {
	server := grpc.NewServer(
		grpc.ForceServerCodecV2(codec{}),
		grpc.MaxRecvMsgSize(maxGRPCMessageBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.MaxHeaderListSize(maxHeaderListBytes),
		grpc.StaticStreamWindowSize(streamWindowBytes),
		grpc.StaticConnWindowSize(connectionWindowBytes),
		grpc.ReadBufferSize(socketBufferBytes),
		grpc.WriteBufferSize(socketBufferBytes),
		grpc.ConnectionTimeout(connectTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: serverPingInterval, Timeout: pingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: clientPingInterval / 2}),
		grpc.WaitForHandlers(true),
	)
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: serviceName,
		Streams: []grpc.StreamDesc{
			t.method(methodStream, t.serveStream),
			t.method(methodCall, t.serveCall),
			t.method(methodGreet, t.serveGreet),
		},
	}, nil)
	return server
}

// method returns a gRPC method that checks the stream's hello and then calls serve.
func (t *Transport) method(name string, serve func(raftimpl.NodeID, grpc.ServerStream) error) grpc.StreamDesc {
	handler := func(_ any, s grpc.ServerStream) error {
		h, err := readHello(s.Context())
		if err == nil && name != methodGreet {
			err = cmp.Or(h.check(t.cluster, t.self), t.checkExcluded(h.from), h.checkLineage(t.lineage))
		}
		if err == nil {
			return serve(h.from, s)
		}
		cause := status.Convert(err).Message()
		remote, _ := grpcpeer.FromContext(s.Context())
		t.refusalLog.print(slog.LevelWarn, "refused a peer", cause,
			slog.String("address", remote.Addr.String()), slog.String("cause", cause))
		return err
	}
	return grpc.StreamDesc{StreamName: name, Handler: handler, ClientStreams: true, ServerStreams: true}
}

func (t *Transport) checkExcluded(node raftimpl.NodeID) error {
	if t.Excludes(node) {
		return status.Errorf(codeExcluded, textExcluded+"%v", node)
	}
	return nil
}

// serveStream posts a peer's messages to the loop. It stops reading while the loop is behind, and
// gRPC's flow control then stops the sender.
func (t *Transport) serveStream(from raftimpl.NodeID, s grpc.ServerStream) error {
	if from == t.self { // IsReachableAt only wants to be accepted.
		return s.SendHeader(nil)
	}
	t.metAPeer.Store(true)
	defer t.announced.add(s.Context(), from)()
	if r := t.route(from); r != nil {
		r.small.wake()
		r.bulk.wake()
	}
	if err := s.SendHeader(nil); err != nil {
		return err
	}
	defer t.ReportLoss(from)
	var a assembler
	for {
		batch, err := a.receive(s)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err = cmp.Or(err, t.checkExcluded(from)); err == nil {
			err = t.postBatch(s.Context(), from, batch)
		}
		if err != nil {
			return err
		}
	}
}

func (t *Transport) postBatch(ctx context.Context, from raftimpl.NodeID, batch []message) error {
	in := &t.smallInbox
	if batch[0].channel.IsBulk() {
		in = &t.bulkInbox
	}
	bytes := 0
	for _, m := range batch {
		bytes += m.cost()
	}
	if err := in.enter(ctx, bytes); err != nil {
		return err
	}
	t.loop.Post(func() {
		for _, m := range batch {
			t.deliver(from, m.channel, m.payload)
		}
		in.leave(bytes)
	})
	return nil
}

func (t *Transport) serveCall(_ raftimpl.NodeID, s grpc.ServerStream) error {
	return respond(s, t.Answer)
}

func (t *Transport) serveGreet(_ raftimpl.NodeID, s grpc.ServerStream) error {
	if t.greet == nil {
		return status.Error(codes.Unimplemented, "this node answers no greetings")
	}
	return respond(s, func(ctx context.Context, _ channel.ID, request []byte) ([]byte, error) {
		return t.greet(ctx, request)
	})
}

func respond(s grpc.ServerStream, answer func(context.Context, channel.ID, []byte) ([]byte, error)) error {
	request, err := receiveOne(s)
	if err != nil {
		return err
	}
	reply, err := answer(s.Context(), request.channel, request.payload)
	if err == nil && len(reply) > MaxPayload {
		err = errTooLarge
	}
	if err != nil {
		return status.Error(codes.Unknown, err.Error())
	}
	return sendMessages(s, message{request.channel, reply})
}
