package ports

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	h2 "golang.org/x/net/http2"

	"github.com/hmetcd/hmetcd/internal/admission"
)

const large = 2 * admission.Small

func grpcMessage(size int) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(size)), make([]byte, size)...)
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFramesKnowWhatIsPendingHoweverItIsCut(t *testing.T) {
	type sending struct {
		id   uint32
		rest []byte
		size int
	}
	for seed := range uint64(50) {
		r, wire := rand.New(rand.NewPCG(seed, 0)), bytes.NewBufferString(h2.ClientPreface)
		f, framer := frames{maxMessage: 4 * large}, h2.NewFramer(wire, nil)
		streams := []sending{{id: 1}, {id: 3}, {id: 5}}
		for step := range uint32(300) {
			s := &streams[r.IntN(len(streams))]
			if len(s.rest) == 0 {
				s.size = []int{0, 10, admission.Small, large, 5 * large}[r.IntN(5)]
				s.rest = grpcMessage(s.size)
			}
			n, ends := min(len(s.rest), r.IntN(1<<r.IntN(17))), r.IntN(20) == 0
			switch r.IntN(10) {
			case 0:
				n, ends = 0, true
				noError(t, framer.WriteRSTStream(s.id, h2.ErrCodeCancel))
			case 1:
				noError(t, framer.WriteDataPadded(s.id, ends, s.rest[:n], make([]byte, r.IntN(3))))
			default:
				noError(t, errors.Join(framer.WriteWindowUpdate(s.id, 1), framer.WriteData(s.id, ends, s.rest[:n])))
			}
			s.rest = s.rest[n:]
			if ends {
				*s = sending{id: 7 + 2*step}
			}
			for wire.Len() > 0 {
				f.feed(wire.Next(1 + r.IntN(1<<r.IntN(16))))
			}
			var want int64
			for _, s := range streams {
				if s.size == large && len(s.rest) > 0 && len(s.rest) <= s.size {
					want += large
				}
			}
			if f.pending != want || len(f.others) > len(streams) {
				t.Fatalf("seed %d, step %d: %d bytes are pending on %d streams, not %d", seed, step, f.pending, len(f.others), want)
			}
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(slices.Concat([]byte(h2.ClientPreface), []byte{0, 0, 7, 0, flagPadded, 0, 0, 0, 1, 1, 0, 0, 1, 0, 0, 0}))
	f.Fuzz(func(t *testing.T, data []byte) {
		follower := frames{maxMessage: 4 * large}
		follower.feed(data)
		if follower.pending < 0 {
			t.Errorf("%d bytes are pending", follower.pending)
		}
	})
}

// sender is a client of a connection that is read as gRPC reads it.
type sender struct {
	t      *testing.T
	framer *h2.Framer
	ended  chan error
}

func connectTo(t *testing.T, a *arrivals) sender {
	client, server := net.Pipe()
	s, paced := sender{t, h2.NewFramer(client, nil), make(chan error, 1)}, a.pace(server, func() { _ = server.Close() })
	t.Cleanup(func() { _ = paced.Close() })
	go func() {
		_, err := io.Copy(io.Discard, paced)
		s.ended <- errors.Join(err, paced.Close())
	}()
	_, err := io.WriteString(client, h2.ClientPreface)
	noError(t, err)
	return s
}

func (s sender) begin(stream uint32) {
	noError(s.t, s.framer.WriteData(stream, false, grpcMessage(large)[:prefixBytes]))
	synctest.Wait()
}

func (s sender) finish(stream uint32) {
	noError(s.t, s.framer.WriteData(stream, true, make([]byte, large)))
}

func newArrivals() *arrivals {
	return &arrivals{ArrivalLimits: ArrivalLimits{Wait: large, Drop: 3 * large, Message: large}, holders: map[*pacedConn]struct{}{}}
}

func TestALargeRequestWaitsItsTurnAndASmallOneDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, began := newArrivals(), time.Now()
		first, second, small := connectTo(t, a), connectTo(t, a), connectTo(t, a)
		first.begin(1)
		second.begin(1)
		for range 3 {
			noError(t, small.framer.WriteData(1, false, grpcMessage(admission.Small)))
		}
		time.AfterFunc(2*time.Second, func() { first.finish(1) })
		second.finish(1)
		synctest.Wait()
		if time.Since(began) != 2*time.Second || a.used != 0 {
			t.Errorf("the second was read after %v, and %d bytes are left", time.Since(began), a.used)
		}
	})
}

func TestAStalledSenderIsDroppedOnlyWhileOthersWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArrivals()
		stalled, next := connectTo(t, a), connectTo(t, a)
		stalled.begin(1)
		time.Sleep(time.Hour)
		if len(stalled.ended) > 0 {
			t.Fatal("it was dropped though nobody waited")
		}
		next.begin(1)
		next.finish(1)
		synctest.Wait()
		if len(stalled.ended) == 0 {
			t.Error("it was not dropped")
		}
	})
}

func TestOneConnectionCannotBeginWithoutEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArrivals()
		s := connectTo(t, a)
		for stream := range uint32(4) {
			if len(s.ended) > 0 {
				t.Fatalf("it was dropped after %d messages", stream)
			}
			s.begin(1 + 2*stream)
		}
		if err := <-s.ended; !errors.Is(err, errTooMuchArriving) || a.used != 0 {
			t.Errorf("it ended with %v, and %d bytes are left", err, a.used)
		}
	})
}

func TestALargeRequestWaitsForTheWritesBeingServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, began := newArrivals(), time.Now()
		time.AfterFunc(time.Minute, Connection{arrivals: a}.ChargeWrite(large))
		s := connectTo(t, a)
		s.begin(1)
		s.finish(1)
		synctest.Wait()
		if time.Since(began) != time.Minute || a.used+a.serving != 0 {
			t.Errorf("it was read after %v, and %d bytes are left", time.Since(began), a.used+a.serving)
		}
	})
}
