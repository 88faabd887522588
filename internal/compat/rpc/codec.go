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
type parcel struct {
	response     proto.Message
	reservation  *admission.Reservation
	hangUp, done func()
}

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	p, ok := message.(*parcel)
	if !ok {
		return c.CodecV2.Marshal(message)
	}
	pieces, err := encodeInPieces(p.response, pieceBytes)
	if p.response = nil; err != nil {
		p.done()
		return nil, fmt.Errorf("encoding a response: %w", err)
	}
	sent := &sending{delivery: p.reservation.Deliver(p.hangUp, p.done)}
	data := make(mem.BufferSlice, len(pieces))
	for i, piece := range pieces {
		data[i] = &followedBuffer{piece, sent}
	}
	// gRPC drops a buffer without freeing it if the connection or the stream has just ended.
	// The delivery must not lead back to the buffer, or that would never be collected.
	if data.Ref(); data.Len() > admission.Small {
		runtime.AddCleanup(sent, (*admission.Delivery).Finish, sent.delivery)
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
type sending struct {
	delivery   *admission.Delivery
	references atomic.Int32
}

// followedBuffer reports to a delivery. gRPC asks for its data for each frame that it writes.
type followedBuffer struct {
	mem.SliceBuffer
	*sending
}

func (b *followedBuffer) ReadOnlyData() []byte {
	b.delivery.Progress()
	return b.SliceBuffer
}

func (b *followedBuffer) Ref() { b.references.Add(1) }

func (b *followedBuffer) Free() {
	if b.references.Add(-1) == 0 {
		b.delivery.Finish()
	}
}
