package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// Ask sends a request to the Greet function of whichever node listens at url. This is how a node
// that has no cluster or ID yet learns about a cluster.
func Ask(ctx context.Context, dial Dialer, url string, request []byte) (reply []byte, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("asking %s: %w", url, err)
		}
	}()
	socket, err := dial.connect(ctx, url)
	if err != nil {
		return nil, err
	}
	c, err := newClient(socket, hello{version: uint64(wire.Format1)})
	if err != nil {
		return nil, err
	}
	defer c.close()
	return c.call(ctx, methodGreet, message{payload: request})
}

// Dialer connects to a peer URL, and secures the connection if the URL asks for that.
type Dialer func(ctx context.Context, url string) (net.Conn, error)

func (dial Dialer) connect(ctx context.Context, url string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if dial == nil {
		return dialTCP(ctx, url)
	}
	return dial(ctx, url)
}

func dialTCP(ctx context.Context, rawURL string) (net.Conn, error) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Scheme != "http" || u.Port() == "" {
		return nil, fmt.Errorf("peer URL %q is not of the form http://host:port", rawURL)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", u.Host)
}

// client is a gRPC client on one socket. It never reconnects, and leaves that to the link. gRPC's
// own reconnection would not tell the link that messages were lost, and would not move on from a URL
// at which the wrong node answers.
type client struct {
	conn   *grpc.ClientConn
	socket net.Conn
	hello  hello
}

func newClient(socket net.Conn, h hello) (*client, error) {
	var taken atomic.Bool
	conn, err := grpc.NewClient("passthrough:///peer",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if taken.Swap(true) {
				return nil, net.ErrClosed
			}
			return socket, nil
		}),
		grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec{}), grpc.MaxCallRecvMsgSize(maxGRPCMessageBytes)),
		grpc.WithStaticStreamWindowSize(streamWindowBytes),
		grpc.WithStaticConnWindowSize(connectionWindowBytes),
		grpc.WithReadBufferSize(socketBufferBytes),
		grpc.WithWriteBufferSize(socketBufferBytes),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: clientPingInterval, Timeout: pingTimeout}),
	)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return &client{conn: conn, socket: socket, hello: h}, nil
}

// close closes the socket first. Otherwise gRPC would wait to say goodbye over a socket that is stuck.
func (c *client) close() {
	_ = c.socket.Close()
	_ = c.conn.Close()
}

var bothWays = &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}

func (c *client) open(ctx context.Context, method string) (grpc.ClientStream, error) {
	return c.conn.NewStream(c.hello.attach(ctx), bothWays, "/"+serviceName+"/"+method)
}

// openAccepted opens the stream for messages, and waits for the server to accept it.
func (c *client) openAccepted(ctx context.Context) (grpc.ClientStream, error) {
	s, err := c.open(ctx, methodStream)
	if err != nil {
		return nil, err
	}
	if header, _ := s.Header(); header == nil {
		return nil, s.RecvMsg(new(assembler))
	}
	return s, nil
}

func (c *client) call(ctx context.Context, method string, request message) ([]byte, error) {
	reply, err := c.exchange(ctx, method, request)
	switch {
	case err == nil:
		return reply.payload, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, errors.New(status.Convert(err).Message())
}

func (c *client) exchange(ctx context.Context, method string, request message) (message, error) {
	if err := ctx.Err(); err != nil {
		return message{}, err
	}
	// The server gets no deadline, only the cancellation. Otherwise its timer
	// could fire first, and the caller see an error other than its context's.
	streamCtx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	s, err := c.open(streamCtx, method)
	if err != nil {
		return message{}, err
	}
	// gRPC may still be reading the request after a call has failed.
	request.payload = bytes.Clone(request.payload)
	// EOF means that the server has ended the call, and receiving tells why.
	if err := sendMessages(s, request); err != nil && !errors.Is(err, io.EOF) {
		return message{}, err
	}
	return receiveOne(s)
}
