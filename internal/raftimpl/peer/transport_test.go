package peer

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"testing"

	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func randomPayload(seed uint64, size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(payload)
	return payload
}

func TestMessagesArriveWholeAndInOrder(t *testing.T) {
	a, b := startPair(t)
	r := rand.New(rand.NewPCG(1, 1))
	sent := map[channel.ID][][]byte{}
	const count = 600
	for i := range uint64(count) {
		ch, payload := []channel.ID{small, bulk}[r.IntN(2)], randomPayload(i, r.IntN(1<<r.IntN(21)))
		sent[ch] = append(sent[ch], payload)
		a.Send(2, ch, payload)
		a.Send(2, ch+1, []byte("nobody handles this channel"))
	}
	for range count {
		got := next(t, b.arrivals)
		if got.from != 1 || !bytes.Equal(got.payload, sent[got.channel][0]) {
			t.Fatalf("got %d bytes from %v, want other %d", len(got.payload), got.from, len(sent[got.channel][0]))
		}
		sent[got.channel] = sent[got.channel][1:]
	}
}

func TestMessageLargerThanTheOutbox(t *testing.T) {
	a, b := startPair(t)
	payload := bytes.Repeat([]byte("1234567"), outboxBytes/7+1)
	a.Send(2, bulk, payload)
	if got := next(t, b.arrivals); !bytes.Equal(got.payload, payload) {
		t.Fatal("the payload changed")
	}
}

func TestSelfAndStrangers(t *testing.T) {
	a, b := startNode(t, 1), startNode(t, 2)
	a.Send(1, small, []byte("self"))
	a.expect(t, 1, "self")
	if reply, err := a.Call(t.Context(), 1, echo, []byte("self")); err != nil || string(reply) != "self" {
		t.Fatalf("got %q, %v", reply, err)
	}

	a.know(2, b.url)
	a.Send(2, small, []byte("heard"))
	b.expect(t, 1, "heard")
	b.Send(1, small, nil)
	b.expectLoss(t, 1)
	if _, err := b.Call(t.Context(), 1, echo, nil); !errors.Is(err, ErrUnreachable) {
		t.Fatalf("calling a node without a URL: %v", err)
	}
}

func TestCalls(t *testing.T) {
	a, _ := startPair(t)
	var calls sync.WaitGroup
	for i, size := range []int{0, 1, 1000, maxGRPCMessageBytes - 4, maxGRPCMessageBytes, 3 * streamWindowBytes} {
		calls.Go(func() {
			request := randomPayload(uint64(i), size)
			if reply, err := a.Call(t.Context(), 2, echo, request); err != nil || !bytes.Equal(reply, request) {
				t.Errorf("%d bytes came back as %d: %v", size, len(reply), err)
			}
		})
	}
	calls.Wait()
	_, err := a.Call(t.Context(), 2, fail, []byte("out of luck"))
	wantError(t, err, "calling node 2: out of luck")
	_, err = a.Call(t.Context(), 2, 99, nil)
	wantError(t, err, "no calls on channel 99")
}

func TestCallsEndOnBothSides(t *testing.T) {
	for _, cause := range []string{"cancel", "caller closes", "server closes"} {
		t.Run(cause, func(t *testing.T) {
			a, b := startPair(t)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			result := make(chan error, 1)
			go func() {
				_, err := a.Call(ctx, 2, stall, nil)
				result <- err
			}()
			serverCtx := next(t, b.stalled)
			map[string]func(){"cancel": cancel, "caller closes": a.Close, "server closes": b.Close}[cause]()
			if err := next(t, result); err == nil || errors.Is(err, context.Canceled) != (cause == "cancel") {
				t.Errorf("the call ended with %v", err)
			}
			next(t, serverCtx.Done())
		})
	}
}

func TestAsk(t *testing.T) {
	n := startNode(t, 1)
	if reply, err := Ask(t.Context(), nil, n.url, []byte("you")); err != nil || string(reply) != "hello you" {
		t.Fatalf("got %q, %v", reply, err)
	}
	for _, url := range []string{"", "127.0.0.1:1", "https://127.0.0.1:1", "http://127.0.0.1"} {
		_, err := Ask(t.Context(), nil, url, nil)
		wantError(t, err, "not of the form http://host:port")
	}
}

func TestBadHellosAreRefused(t *testing.T) {
	n := startNode(t, 2)
	for text, h := range map[string]hello{
		"sender 1 is of cluster c2 and receiver 2 of cluster c1": {protocolVersion, 0xc2, 1, 2, 0},
		"meant node 3 and reached node 2":                        {protocolVersion, testCluster, 1, 3, 0},
		"upgrade the receiver":                                   {protocolVersion + 1, testCluster, 1, 2, 0},
		"has parted sender 1 from receiver 2":                    {protocolVersion, testCluster, 1, 2, 7},
		"malformed":                                              {0, testCluster, 1, 2, 0},
	} {
		socket, err := dialTCP(t.Context(), n.url)
		check(t, err)
		c, err := newClient(socket, h)
		check(t, err)
		t.Cleanup(c.close)
		_, err = c.openAccepted(t.Context())
		wantError(t, err, text)
		if status.Code(err) != codeRefused {
			t.Errorf("got %v, want a refusal", err)
		}
		_, err = c.call(t.Context(), methodCall, message{channel: echo})
		wantError(t, err, text)
		if n.log.count(text) == 0 {
			t.Errorf("%q was not logged", text)
		}
	}
}

func TestURLsAreTriedInTurnAndCanChange(t *testing.T) {
	a, b, wrong := startNode(t, 1), startNode(t, 2), startNode(t, 3)
	a.know(2, "not a URL", wrong.url, b.url)
	a.Send(2, small, []byte("third"))
	b.expect(t, 1, "third")

	moved := startNode(t, 2)
	a.Send(2, small, []byte("same connection"))
	a.know(2, "not a URL", wrong.url, b.url)
	b.expect(t, 1, "same connection")
	a.know(2, moved.url)
	a.Send(2, small, []byte("moved"))
	moved.expect(t, 1, "moved")
	b.expectLoss(t, 1)
	if len(wrong.arrivals) > 0 {
		t.Error("the wrong node got a message")
	}
}

func TestCloseWithoutStart(t *testing.T) {
	l := listen(t)
	n := newNode(t, testCluster, 1, l)
	n.Close()
	n.know(2, n.url)
	if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the listener: %v", err)
	}
	if _, err := n.Call(t.Context(), 2, echo, nil); !errors.Is(err, ErrUnreachable) {
		t.Errorf("a call after Close: %v", err)
	}
}

// BenchmarkRoundTrip bounces a number of messages at once between two loops.
func BenchmarkRoundTrip(b *testing.B) {
	for _, inFlight := range []int{1, 64} {
		b.Run(strconv.Itoa(inFlight), func(b *testing.B) {
			x, y := newNode(b, testCluster, 1, listen(b)), newNode(b, testCluster, 2, listen(b))
			done, left := make(chan struct{}), b.N
			y.Handle(channel.Raft, func(from raftimpl.NodeID, payload []byte) { y.Send(from, channel.Raft, payload) })
			x.Handle(channel.Raft, func(from raftimpl.NodeID, payload []byte) {
				if left--; left > 0 {
					x.Send(from, channel.Raft, payload)
				} else if left == 0 {
					close(done)
				}
			})
			x.start()
			y.start()
			x.know(2, y.url)
			y.know(1, x.url)
			b.ReportAllocs()
			b.ResetTimer()
			for range inFlight {
				x.Send(2, channel.Raft, make([]byte, 300))
			}
			<-done
			b.StopTimer()
		})
	}
}
