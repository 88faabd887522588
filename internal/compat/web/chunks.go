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

// emptyJSON is the text of the response that stands for one on a line.
var emptyJSON = []byte("{}")

// relayWriter writes a response that came by the relay, where grpc-gateway writes the one that stands for it.
type relayWriter struct {
	http.ResponseWriter
	marshaler *marshaler
	call      *relay.Call

	response proto.Message // nil unless it is due in the next Write
	tracker  *admission.SendTracker
}

func (w *relayWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// expect is told of each response from the pipe before it is written.
func (w *relayWriter) expect(received proto.Message) { w.response, w.tracker = w.call.Take(received) }

func (w *relayWriter) Write(text []byte) (int, error) {
	response := w.response
	if w.response = nil; response == nil {
		return w.ResponseWriter.Write(text)
	}
	defer w.tracker.Finish()
	before, after, _ := bytes.Cut(text, emptyJSON)
	p := chunkWriter{marshaler: w.marshaler, out: bufio.NewWriterSize(progressWriter{w}, chunkBytes)}
	p.write(before)
	p.message(response.ProtoReflect())
	if p.write(after); p.err != nil {
		return 0, p.err
	}
	return len(text), p.out.Flush()
}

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

// pieces writes the marshaler's text for a message without holding all of it.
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
		switch lead = ","; {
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
		if lead[0] = ','; field.Message() != nil {
			p.message(list.Get(i).Message())
			continue
		}
		alone := m.New()
		alone.Mutable(field).List().Append(list.Get(i))
		p.value(alone, "[", "]}")
	}
	p.write([]byte("]"))
}

// value writes what lies between two marks in the text of a message with one field.
func (p *chunkWriter) value(alone protoreflect.Message, after, before string) {
	_, text, _ := bytes.Cut(p.marshal(alone), []byte(after))
	p.write(bytes.TrimSuffix(text, []byte(before)))
}
