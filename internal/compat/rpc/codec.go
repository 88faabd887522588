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

// Codec is the server's. An option that replaces it must wrap it.
func Codec() encoding.CodecV2 { return codec{encoding.GetCodecV2(protocodec.Name)} }

// codec is protobuf's, and the one place where the budget can see what gRPC holds.
type codec struct{ encoding.CodecV2 }

// parcel is a response whose bytes are followed until gRPC has written them.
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
	if p.response = nil; err != nil {
		p.done()
		return nil, fmt.Errorf("encoding a response: %w", err)
	}
	sent := &sharedSend{tracker: p.reservation.TrackSend(p.hangUp, p.done)}
	data := make(mem.BufferSlice, len(chunks))
	for i, chunk := range chunks {
		data[i] = &trackedBuffer{chunk, sent}
	}
	// gRPC drops a buffer without freeing it if the connection or the stream has just ended.
	// The delivery must not lead back to the buffer, or that would never be collected.
	if data.Ref(); data.Len() > admission.Small {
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

// sending is what the pieces of one message share.
type sharedSend struct {
	tracker    *admission.SendTracker
	references atomic.Int32
}

// trackedBuffer reports to a delivery. gRPC asks for its data for each frame that it writes.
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
