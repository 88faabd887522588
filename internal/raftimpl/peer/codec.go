package peer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc/mem"

	"github.com/hmetcd/hmetcd/internal/channel"
)

// A gRPC stream carries our messages back to back, each as its channel, its length and its payload.
// Those bytes are divided into gRPC messages of a bounded size. So one gRPC message may hold many of
// ours, or may end in the middle of a payload.
const (
	maxGRPCMessageBytes = 256 << 10
	maxHeaderBytes      = 1 + binary.MaxVarintLen32
	// inlineBytes is the size below which copying a payload is cheaper than giving gRPC another buffer.
	inlineBytes = 512
	// growthFactor bounds a payload's buffer to that many times the bytes that have arrived, so that
	// a wrong length in a header cannot allocate much.
	growthFactor = 4
	// messageOverhead is about what it costs to hold a message besides its payload.
	messageOverhead = 64
)

type message struct {
	channel channel.ID
	payload []byte
}

func (m message) cost() int { return messageOverhead + len(m.payload) }

// grpcMessage is a gRPC message under construction. gRPC still reads its memory after SendMsg has
// returned, so none of that memory is reused.
type grpcMessage struct {
	buffers mem.BufferSlice
	// inline collects small data. It comes after buffers, and seal moves it there.
	inline []byte
	size   int
}

func (p *grpcMessage) add(data []byte) {
	p.size += len(data)
	if len(data) < inlineBytes {
		p.inline = append(p.inline, data...)
		return
	}
	p.buffers = append(p.seal(), mem.SliceBuffer(data))
}

func (p *grpcMessage) seal() mem.BufferSlice {
	if n := len(p.inline); n > 0 {
		p.buffers = append(p.buffers, mem.SliceBuffer(p.inline[:n:n]))
		p.inline = p.inline[n:]
	}
	return p.buffers
}

// stream is either end of a gRPC stream.
type stream interface {
	SendMsg(m any) error
	RecvMsg(m any) error
}

// sendMessages sends one or more messages, in as few gRPC messages as can hold them.
func sendMessages(s stream, messages ...message) error {
	p := &grpcMessage{inline: make([]byte, 0, inlineRoom(messages))}
	flush := func() error {
		err := s.SendMsg(p)
		*p = grpcMessage{inline: p.inline}
		return err
	}
	for _, m := range messages {
		if p.size+maxHeaderBytes > maxGRPCMessageBytes {
			if err := flush(); err != nil {
				return err
			}
		}
		var header [maxHeaderBytes]byte
		p.add(binary.AppendUvarint(append(header[:0], byte(m.channel)), uint64(len(m.payload))))
		rest := m.payload
		for n := maxGRPCMessageBytes - p.size; len(rest) > n; n = maxGRPCMessageBytes {
			p.add(rest[:n])
			rest = rest[n:]
			if err := flush(); err != nil {
				return err
			}
		}
		p.add(rest)
	}
	return flush()
}

func inlineRoom(messages []message) (n int) {
	for _, m := range messages {
		n += maxHeaderBytes
		if len(m.payload) < inlineBytes {
			n += len(m.payload)
		}
	}
	return min(n, maxGRPCMessageBytes)
}

// assembler turns gRPC messages back into ours. It copies each payload from gRPC's buffers into
// memory of its own, so a handler that keeps a payload keeps nothing else alive.
type assembler struct {
	complete []message
	partial  message
	// missing is the bytes of partial's payload that have not arrived yet.
	missing int
}

func (a *assembler) add(r *mem.Reader) error {
	for r.Remaining() > 0 {
		if a.missing == 0 {
			if err := a.readHeader(r); err != nil {
				return fmt.Errorf("reading a message's header: %w", err)
			}
		}
		payload, n := a.partial.payload, min(a.missing, r.Remaining())
		have := len(payload)
		if have+n > cap(payload) {
			payload = make([]byte, have, min(have+a.missing, growthFactor*(have+n)))
			copy(payload, a.partial.payload)
		}
		a.partial.payload = payload[:have+n]
		if _, err := io.ReadFull(r, a.partial.payload[have:]); err != nil {
			return err
		}
		a.missing -= n
		if a.missing == 0 {
			a.complete = append(a.complete, a.partial)
			a.partial = message{}
		}
	}
	return nil
}

func (a *assembler) readHeader(r io.ByteReader) error {
	id, err := r.ReadByte()
	if err != nil {
		return err
	}
	length, err := binary.ReadUvarint(r)
	if err != nil {
		return err
	}
	if length > MaxPayload {
		return errTooLarge
	}
	a.partial.channel = channel.ID(id)
	a.missing = int(length)
	return nil
}

// receive waits until one message or more are complete.
func (a *assembler) receive(s stream) ([]message, error) {
	a.complete = nil
	for len(a.complete) == 0 {
		if err := s.RecvMsg(a); err != nil {
			return nil, err
		}
	}
	return a.complete, nil
}

// receiveOne reads a request or a reply.
func receiveOne(s stream) (message, error) {
	messages, err := new(assembler).receive(s)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return message{}, err
	}
	return messages[0], nil
}

// codec passes our bytes through gRPC without encoding them.
type codec struct{}

func (codec) Name() string { return "hmetcd-peer" }

func (codec) Marshal(v any) (mem.BufferSlice, error) { return v.(*grpcMessage).seal(), nil }

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	r := data.Reader()
	return errors.Join(v.(*assembler).add(r), r.Close())
}
