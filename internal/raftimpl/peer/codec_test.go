package peer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"

	"github.com/hmetcd/hmetcd/internal/channel"
)

// tape is a stream that plays back what was sent. Like gRPC, it reads the
// gRPC messages only after SendMsg has returned.
type tape []mem.BufferSlice

func (t *tape) SendMsg(m any) error {
	data, err := codec{}.Marshal(m)
	*t = append(*t, data)
	return err
}

func (t *tape) RecvMsg(m any) error {
	if len(*t) == 0 {
		return io.EOF
	}
	data := (*t)[0]
	*t = (*t)[1:]
	return codec{}.Unmarshal(data, m)
}

func TestMessagesRoundTripThroughGRPCMessages(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		var sent []message
		total := 0
		for i := range 1 + r.Uint64N(12) {
			size := []int{r.IntN(4), r.IntN(2 * inlineBytes), maxGRPCMessageBytes - r.IntN(20), r.IntN(3 * maxGRPCMessageBytes)}[r.IntN(1+r.IntN(4))]
			sent = append(sent, message{channel.ID(r.IntN(256)), randomPayload(i, size)})
			total += size + maxHeaderBytes
		}
		var s tape
		check(t, sendMessages(&s, sent...))
		if len(s) > total/(maxGRPCMessageBytes-maxHeaderBytes)+1 || slices.ContainsFunc(s, func(p mem.BufferSlice) bool { return p.Len() > maxGRPCMessageBytes }) {
			t.Fatalf("seed %d: too many gRPC messages, or too large", seed)
		}
		var a assembler
		var got []message
		for len(s) > 0 {
			batch, err := a.receive(&s)
			check(t, err)
			got = append(got, batch...)
		}
		if !slices.EqualFunc(got, sent, func(g, s message) bool {
			return g.channel == s.channel && bytes.Equal(g.payload, s.payload) && cap(g.payload) == len(g.payload)
		}) {
			t.Fatalf("seed %d: the messages changed, or hold spare memory", seed)
		}
	}
}

func TestBadGRPCMessages(t *testing.T) {
	for name, data := range map[string][]byte{
		"no length":   {1},
		"half length": {1, 0x80},
		"too large":   binary.AppendUvarint([]byte{1}, MaxPayload+1),
		"overflow":    bytes.Repeat([]byte{0xff}, 12),
	} {
		if err := (&tape{{mem.SliceBuffer(data)}}).RecvMsg(new(assembler)); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	if _, err := receiveOne(&tape{{mem.SliceBuffer{1, 2, 'x'}}}); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("half a reply: %v", err)
	}
}

func FuzzAssemblerMemory(f *testing.F) {
	f.Add(binary.AppendUvarint([]byte{1}, MaxPayload), []byte("a few bytes of a huge message"))
	f.Add([]byte{1, 3, 'a'}, []byte{'b', 'c', 2, 0})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var a assembler
		s := tape{{mem.SliceBuffer(first)}, {mem.SliceBuffer(second)}}
		for s.RecvMsg(&a) == nil {
			held := cap(a.partial.payload)
			for _, m := range a.complete {
				held += cap(m.payload)
			}
			if held > growthFactor*(len(first)+len(second)) {
				t.Fatalf("holds %d bytes", held)
			}
		}
	})
}
