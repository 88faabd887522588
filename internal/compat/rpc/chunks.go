package rpc

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const chunkBytes = 4 << 20

// encodeInChunks encodes a response in chunks of about limit bytes. The garbage collector cannot
// make room ahead of one huge allocation, which would therefore take the process past its memory
// limit. The response is only read, since its parts may be shared with other responses.
func encodeInChunks(response proto.Message, limit int) ([][]byte, error) {
	size := proto.Size(response)
	c := chunkEncoder{limit: limit, left: size}
	if size <= limit {
		whole, err := sized.MarshalAppend(make([]byte, 0, size), response)
		return [][]byte{whole}, err
	}
	err := c.fields(response.ProtoReflect())
	return append(c.done, c.open), err
}

// sized is for messages within one that proto.Size has just measured.
var sized = proto.MarshalOptions{UseCachedSize: true}

// chunkEncoder holds the chunks that are full, and the one being filled.
type chunkEncoder struct {
	limit int
	// left is the bytes of the response that are in no full chunk.
	left int
	done [][]byte
	open []byte
}

// fields writes the nested messages one by one, and then all else. A decoder takes fields in any order.
func (c *chunkEncoder) fields(m protoreflect.Message) (err error) {
	rest := m.New()
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil || field.IsMap():
			rest.Set(field, value)
		case field.IsList():
			for i, list := 0, value.List(); i < list.Len() && err == nil; i++ {
				err = c.nested(field.Number(), list.Get(i).Message())
			}
		default:
			err = c.nested(field.Number(), value.Message())
		}
		return err == nil
	})
	if err == nil {
		c.makeRoom(proto.Size(rest.Interface()))
		c.open, err = sized.MarshalAppend(c.open, rest.Interface())
	}
	return err
}

func (c *chunkEncoder) nested(field protowire.Number, m protoreflect.Message) (err error) {
	size := sized.Size(m.Interface())
	c.makeRoom(protowire.SizeTag(field) + protowire.SizeBytes(min(size, c.limit)))
	c.open = protowire.AppendVarint(protowire.AppendTag(c.open, field, protowire.BytesType), uint64(size))
	if size > c.limit {
		return c.fields(m)
	}
	c.open, err = sized.MarshalAppend(c.open, m.Interface())
	return err
}

func (c *chunkEncoder) makeRoom(bytes int) {
	if len(c.open)+bytes <= cap(c.open) {
		return
	}
	if len(c.open) > 0 {
		c.done = append(c.done, c.open)
		c.left -= len(c.open)
	}
	c.open = make([]byte, 0, max(bytes, min(c.limit, c.left)))
}
