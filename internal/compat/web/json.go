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

// byteOrderMark starts the files that some editors save.
const byteOrderMark = "\ufeff"

// marshaler writes etcd's dialect of protobuf's JSON.
type marshaler struct{ runtime.JSONPb }

func newMarshaler() *marshaler {
	return &marshaler{runtime.JSONPb{MarshalOptions: protojson.MarshalOptions{UseProtoNames: true}}}
}

// Marshal drops the spaces that protojson adds in some builds and not in others: scripts search this text.
func (m *marshaler) Marshal(v any) ([]byte, error) {
	text, err := m.JSONPb.Marshal(v)
	if err != nil || !bytes.Contains(text, []byte(", ")) {
		return text, err
	}
	compact := bytes.NewBuffer(make([]byte, 0, len(text)))
	err = json.Compact(compact, text)
	return compact.Bytes(), err
}

// decoder reads requests, one JSON value each, and never holds much more than limit bytes.
type decoder struct {
	source *bufio.Reader
	values *json.Decoder
	limit  int64
	// taken bytes have come from source, and the current request may reach to end.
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

// skipByteOrderMark waits for more than one byte only if that could not begin JSON.
func (d *decoder) skipByteOrderMark() error {
	start, err := d.source.Peek(1)
	if err == nil && start[0] == byteOrderMark[0] {
		if start, _ = d.source.Peek(len(byteOrderMark)); string(start) == byteOrderMark {
			_, err = d.source.Discard(len(start))
		}
	}
	return err
}

// next fails with io.EOF after the last request, and otherwise with a status.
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
