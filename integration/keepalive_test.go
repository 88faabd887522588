package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/hmetcd/hmetcd/integration/harness"
)

var errTooManyPings = errors.New("the server hung up with too_many_pings")

// etcd allows a ping every 5 s, and only with a stream open. The test speaks HTTP/2 itself,
// because gRPC's client never pings that often.
func TestKeepalivePolicy(t *testing.T) {
	const allowed = 5200 * time.Millisecond
	m := start(t, 1).Members[0]
	var group sync.WaitGroup
	for _, client := range []struct {
		stream   bool
		interval time.Duration
		want     error
	}{
		{true, allowed, nil},
		{true, 0, errTooManyPings},
		{false, allowed, errTooManyPings},
	} {
		group.Go(func() {
			if err := keepAlive(m.ClientAddress, client.stream, client.interval); !errors.Is(err, client.want) {
				t.Errorf("pinging every %v, stream open %v: got %v, want %v", client.interval, client.stream, err, client.want)
			}
		})
	}
	group.Wait()
}

func keepAlive(address string, stream bool, interval time.Duration) error {
	// gRPC hangs up after the third ping that comes too soon after another.
	const strikes = 3
	conn, err := net.DialTimeout("tcp", address, harness.Timeout)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	framer := http2.NewFramer(conn, conn)
	_, err = io.WriteString(conn, http2.ClientPreface)
	err = errors.Join(err, conn.SetDeadline(time.Now().Add(harness.Timeout)), framer.WriteSettings())
	if stream {
		err = errors.Join(err, openIdleStream(framer, address))
	}
	if err != nil {
		return err
	}
	for range strikes {
		if err := ping(framer); err != nil {
			return err
		}
		time.Sleep(interval)
	}
	if err := ping(framer); err != nil {
		return err
	}
	// The verdict on a ping follows its acknowledgement, so it takes one more to hear it.
	return ping(framer)
}

func openIdleStream(framer *http2.Framer, address string) error {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range []hpack.HeaderField{
		{Name: ":method", Value: "POST"},
		{Name: ":scheme", Value: "http"},
		{Name: ":path", Value: pb.Watch_Watch_FullMethodName},
		{Name: ":authority", Value: address},
		{Name: "content-type", Value: "application/grpc"},
		{Name: "te", Value: "trailers"},
	} {
		if err := encoder.WriteField(field); err != nil {
			return err
		}
	}
	return framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true})
}

func ping(framer *http2.Framer) error {
	// A failed write means that the server has hung up, and its reason is there to be read.
	_ = framer.WritePing(false, [8]byte{})
	for {
		frame, err := framer.ReadFrame()
		if err != nil {
			return err
		}
		switch frame := frame.(type) {
		case *http2.PingFrame:
			if frame.IsAck() {
				return nil
			}
		case *http2.GoAwayFrame:
			if string(frame.DebugData()) == "too_many_pings" {
				return errTooManyPings
			}
			return fmt.Errorf("the server hung up with %v %q", frame.ErrCode, frame.DebugData())
		}
	}
}
