package web

import (
	"bufio"
	"bytes"
	"net/http"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat/relay"
)

// chunkBytes is about how much of a large response is turned into JSON at a time.
const chunkBytes = 32 << 10

// emptyJSON is the text of an empty message, such as the one that stands in for a relayed response.
var emptyJSON = []byte("{}")

// relayWriter is the ResponseWriter that grpc-gateway writes to. When that writes the empty
// stand-in for a relayed response, relayWriter writes the real response in its place, a chunk at a
// time.
type relayWriter struct {
	http.ResponseWriter
	marshaler *marshaler
	call      *relay.Call

	response proto.Message // nil unless it is due in the next Write
	tracker  *admission.SendTracker
}

func (w *relayWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// expect must be called with each response that gRPC returns, before it is written.
func (w *relayWriter) expect(received proto.Message) { w.response, w.tracker = w.call.Take(received) }

func (w *relayWriter) Write(text []byte) (int, error) {
	response := w.response
	w.response = nil
	if response == nil {
		return w.ResponseWriter.Write(text)
	}
	defer w.tracker.Finish()
	before, after, _ := bytes.Cut(text, emptyJSON)
	p := chunkWriter{marshaler: w.marshaler, out: bufio.NewWriterSize(progressWriter{w}, chunkBytes)}
	p.write(before)
	p.message(response.ProtoReflect())
	p.write(after)
	if p.err != nil {
		return 0, p.err
	}
	return len(text), p.out.Flush()
}

// progressWriter writes to the client, and reports each chunk to the response's tracker.
type progressWriter struct{ *relayWriter }

func (w progressWriter) Write(text []byte) (int, error) {
	for chunk := range slices.Chunk(text, chunkBytes) {
		if _, err := w.ResponseWriter.Write(chunk); err != nil {
			return 0, err
		}
		w.tracker.Progress()
	}
	return len(text), nil
}

// chunkWriter writes the same text for a message as the marshaler would, without holding all of it.
// After an error it writes nothing more.
type chunkWriter struct {
	marshaler *marshaler
	out       *bufio.Writer
	err       error
}

func (p *chunkWriter) write(text []byte) {
	if p.err == nil {
		_, p.err = p.out.Write(text)
	}
}

func (p *chunkWriter) marshal(m protoreflect.Message) (text []byte) {
	if p.err == nil {
		text, p.err = p.marshaler.Marshal(m.Interface())
	}
	return text
}

func (p *chunkWriter) message(m protoreflect.Message) {
	if proto.Size(m.Interface()) <= chunkBytes {
		p.write(p.marshal(m))
		return
	}
	lead := "{"
	for i, fields := 0, m.Descriptor().Fields(); i < fields.Len(); i++ {
		field := fields.Get(i)
		if !m.Has(field) {
			continue
		}
		p.write([]byte(lead + `"` + field.TextName() + `":`))
		lead = ","
		switch {
		case field.IsList():
			p.list(m, field)
		case field.Message() != nil:
			p.message(m.Get(field).Message())
		default:
			alone := m.New()
			alone.Set(field, m.Get(field))
			p.value(alone, ":", "}")
		}
	}
	p.write([]byte("}"))
}

func (p *chunkWriter) list(m protoreflect.Message, field protoreflect.FieldDescriptor) {
	lead := []byte("[")
	for i, list := 0, m.Get(field).List(); i < list.Len() && p.err == nil; i++ {
		p.write(lead)
		lead[0] = ','
		if field.Message() != nil {
			p.message(list.Get(i).Message())
			continue
		}
		alone := m.New()
		alone.Mutable(field).List().Append(list.Get(i))
		p.value(alone, "[", "]}")
	}
	p.write([]byte("]"))
}

// value marshals a message that has one field, and writes only the text between after and before,
// which is that field's value.
func (p *chunkWriter) value(alone protoreflect.Message, after, before string) {
	_, text, _ := bytes.Cut(p.marshal(alone), []byte(after))
	p.write(bytes.TrimSuffix(text, []byte(before)))
}
