package ports

import (
	"encoding/binary"

	"github.com/hmetcd/hmetcd/internal/admission"
)

// These numbers come from the framing of HTTP/2 and of gRPC.
const (
	prefaceBytes     = 24
	frameHeaderBytes = 9
	frameData        = 0
	frameReset       = 3
	flagEndStream    = 1
	flagPadded       = 8
	prefixBytes      = 5
)

// frames parses what a gRPC client sends, far enough to know the sizes of the messages that have
// begun to arrive. gRPC itself shows a message only once it has all of it. Malformed input gives
// meaningless sizes, which is harmless because gRPC then closes the connection.
type frames struct {
	// maxMessage is the largest that gRPC does not refuse at its prefix.
	maxMessage int64
	// pending is the whole size of the large messages that are incomplete, and
	// received is how much of any such message has ever come.
	pending, received int64

	prefaced bool
	header   []byte
	// The rest of the frame is a byte that says how much padding there is, data, and bytes to skip.
	padded     bool
	data, skip int
	stream     uint32
	ends       bool
	// current is the message of the frame's stream, and others those that earlier frames left incomplete.
	current message
	others  map[uint32]message
}

// message is a gRPC message that has partly arrived.
type message struct {
	prefix     [prefixBytes]byte
	prefixed   int
	left, size int64 // size is zero unless it counts as pending
}

func (f *frames) feed(p []byte) {
	if !f.prefaced {
		f.prefaced = true
		f.skip = prefaceBytes
		f.others = map[uint32]message{}
	}
	for len(p) > 0 {
		n := 1
		switch {
		case f.padded:
			f.skip = min(int(p[0]), f.data)
			f.padded = false
			f.data = f.data - f.skip
		case f.data > 0:
			n = f.takeData(p[:min(len(p), f.data)])
			f.data -= n
		case f.skip > 0:
			n = min(len(p), f.skip)
			f.skip -= n
		default:
			n = min(len(p), frameHeaderBytes-len(f.header))
			f.header = append(f.header, p[:n]...)
			if len(f.header) == frameHeaderBytes {
				f.beginFrame()
			}
		}
		p = p[n:]
		if f.stream != 0 && !f.padded && f.data == 0 {
			f.endFrame()
		}
	}
}

func (f *frames) beginFrame() {
	h := f.header
	length := int(binary.BigEndian.Uint32(h) >> 8)
	kind := h[3]
	flags := h[4]
	f.header = h[:0]
	if kind != frameData {
		f.skip = length
		if kind != frameReset {
			return
		}
	} else if f.data, f.padded = length, flags&flagPadded != 0 && length > 0; f.padded {
		f.data--
	}
	f.stream = binary.BigEndian.Uint32(h[5:]) & (1<<31 - 1)
	f.ends = kind == frameReset || flags&flagEndStream != 0
	f.current = f.others[f.stream]
	delete(f.others, f.stream)
}

func (f *frames) endFrame() {
	if f.ends {
		f.pending -= f.current.size
	} else if f.current.prefixed > 0 {
		f.others[f.stream] = f.current
	}
	f.stream = 0
	f.current = message{}
}

// takeData returns how many of the bytes belong to the current message.
func (f *frames) takeData(p []byte) (n int) {
	m := &f.current
	if m.prefixed < prefixBytes {
		n = copy(m.prefix[m.prefixed:], p)
		m.prefixed += n
		if m.prefixed < prefixBytes {
			return n
		}
		m.left = int64(binary.BigEndian.Uint32(m.prefix[1:]))
		if m.left > admission.Small && m.left <= f.maxMessage {
			m.size = m.left
			f.pending += m.size
		}
	} else {
		n = int(min(int64(len(p)), m.left))
		m.left -= int64(n)
		if m.size > 0 {
			f.received += int64(n)
		}
	}
	if m.left == 0 {
		f.pending -= m.size
		*m = message{}
	}
	return n
}
