package web

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// byteOrderMark begins the files that some editors save, and so some request bodies.
const byteOrderMark = "\ufeff"

// marshaler writes etcd's dialect of protobuf's JSON.
type marshaler struct{ runtime.JSONPb }

func newMarshaler() *marshaler {
	return &marshaler{runtime.JSONPb{MarshalOptions: protojson.MarshalOptions{UseProtoNames: true}}}
}

// Marshal removes the spaces that protojson adds in some builds and not in others, because scripts
// search this text.
func (m *marshaler) Marshal(v any) ([]byte, error) {
	text, err := m.JSONPb.Marshal(v)
	if err != nil || !bytes.Contains(text, []byte(", ")) {
		return text, err
	}
	compact := bytes.NewBuffer(make([]byte, 0, len(text)))
	err = json.Compact(compact, text)
	return compact.Bytes(), err
}

// decoder reads a body's requests, one JSON value each. It refuses a request of over limit bytes
// without holding much more than that.
type decoder struct {
	source *bufio.Reader
	values *json.Decoder
	limit  int64
	// taken is how many bytes have been read from source. end is the offset that the current
	// request may not pass.
	taken, end int64
}

func newDecoder(source io.Reader, limit int64) *decoder {
	d := &decoder{source: bufio.NewReaderSize(source, len(byteOrderMark)), limit: limit}
	d.values = json.NewDecoder(d)
	return d
}

func tooLarge(limit int64) error {
	return status.Errorf(codes.ResourceExhausted, "hmetcd: the request is larger than max (%d bytes of JSON); see --max-request-bytes", limit)
}

// Read is how the JSON decoder reads the source. It enforces the limit.
func (d *decoder) Read(p []byte) (int, error) {
	if d.taken >= d.end {
		return 0, tooLarge(d.limit)
	}
	if d.taken == 0 {
		if err := d.skipByteOrderMark(); err != nil {
			return 0, err
		}
	}
	n, err := d.source.Read(p[:min(int64(len(p)), d.end-d.taken)])
	d.taken += int64(n)
	return n, err
}

// skipByteOrderMark drops a byte-order mark at the start of the source. It waits for more than one
// byte only if the first could not begin JSON, so that a short request on a stream is not held up.
func (d *decoder) skipByteOrderMark() error {
	start, err := d.source.Peek(1)
	if err == nil && start[0] == byteOrderMark[0] {
		start, _ = d.source.Peek(len(byteOrderMark))
		if string(start) == byteOrderMark {
			_, err = d.source.Discard(len(start))
		}
	}
	return err
}

// next decodes the next request. It returns io.EOF after the last, and any other error as a gRPC
// status.
func (d *decoder) next(request proto.Message) error {
	text, err := d.nextText()
	if err != nil {
		return err
	}
	return unmarshal(text, request)
}

func (d *decoder) nextText() (text json.RawMessage, err error) {
	d.end = d.values.InputOffset() + d.limit
	err = d.values.Decode(&text)
	return text, asStatus(err)
}

func unmarshal(text []byte, request proto.Message) error {
	return asStatus(protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(text, request))
}

func asStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus || errors.Is(err, io.EOF) {
		return err
	}
	return status.Error(codes.InvalidArgument, err.Error())
}
