package rpc

import (
	"fmt"
	"runtime"
	"sync/atomic"

	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/admission"
)

// Codec returns the server's codec. A server option that replaces the codec must wrap this one.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(protocodec.Name)} }

// codec is protobuf's codec with two additions, because it is the only place that sees the buffers
// which gRPC holds. It tracks a trackedResponse until gRPC has written it, and reserves memory for
// an incomingTxn before decoding it.
type codec struct{ encoding.CodecV2 }

// trackedResponse is a response whose memory stays reserved until gRPC has written it. done is
// called then, and hangUp drops a client that has stalled.
type trackedResponse struct {
	response     proto.Message
	reservation  *admission.Reservation
	hangUp, done func()
}

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	p, ok := message.(*trackedResponse)
	if !ok {
		return c.CodecV2.Marshal(message)
	}
	chunks, err := encodeInChunks(p.response, chunkBytes)
	p.response = nil
	if err != nil {
		p.done()
		return nil, fmt.Errorf("encoding a response: %w", err)
	}
	sent := &sharedSend{tracker: p.reservation.TrackSend(p.hangUp, p.done)}
	data := make(mem.BufferSlice, len(chunks))
	for i, chunk := range chunks {
		data[i] = &trackedBuffer{chunk, sent}
	}
	// gRPC drops a buffer without freeing it if the connection or the stream has just ended, so a
	// cleanup finishes the tracker in that case. The tracker must not refer to the buffer, or the
	// buffer would never be collected.
	data.Ref()
	if data.Len() > admission.Small {
		runtime.AddCleanup(sent, (*admission.SendTracker).Finish, sent.tracker)
	}
	return data, nil
}

func (c codec) Unmarshal(data mem.BufferSlice, message any) error {
	if txn, ok := message.(*incomingTxn); ok {
		return txn.decode(data)
	}
	return c.CodecV2.Unmarshal(data, message)
}

// sharedSend is what the chunks of one message share: its tracker, and the count of gRPC's
// references to all of them.
type sharedSend struct {
	tracker    *admission.SendTracker
	references atomic.Int32
}

// trackedBuffer is one chunk of a tracked response. gRPC asks for its data for each frame that it
// writes, which the buffer reports as progress.
type trackedBuffer struct {
	mem.SliceBuffer
	*sharedSend
}

func (b *trackedBuffer) ReadOnlyData() []byte {
	b.tracker.Progress()
	return b.SliceBuffer
}

func (b *trackedBuffer) Ref() { b.references.Add(1) }

func (b *trackedBuffer) Free() {
	if b.references.Add(-1) == 0 {
		b.tracker.Finish()
	}
}
