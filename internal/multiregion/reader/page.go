package reader

import (
	"bytes"
	"errors"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	// A scan does not know how many keys its caller wants, so its pages start small and grow.
	firstPageKeys = 64
	maxPageKeys   = 16384
	// pageBytes ends a page early. The key that reaches it is still included.
	pageBytes = 1 << 20
)

// pageRequest asks a replica for a first part of a span.
type pageRequest struct {
	local.Read
	detail mvcc.Detail
	// limit is the most keys to return. Zero asks for their count only.
	limit int
}

func (req pageRequest) encode() []byte {
	var w wire.Writer
	req.Span.Encode(&w)
	req.At.Encode(&w)
	req.Need.Encode(&w)
	w.Byte(byte(req.Accepts))
	w.Bool(bool(req.detail))
	w.Uint(uint64(req.limit))
	return w
}

func decodePageRequest(data []byte) (pageRequest, error) {
	r := wire.NewReader(data)
	req := pageRequest{
		Read:   local.Read{Span: mvcc.DecodeSpan(r), At: mvcc.DecodeRevision(r), Need: mvcc.DecodeRevision(r), Accepts: local.Health(r.Byte())},
		detail: mvcc.Detail(r.Bool()),
		limit:  int(min(r.Uint(), maxPageKeys)),
	}
	if req.At < mvcc.FirstRevision || req.Span.Empty() {
		r.Fail()
	}
	return req, r.Finish()
}

// page answers a pageRequest.
type page struct {
	// count.Span is the part of the request's span that the page covers. The rest of count is set only for a count.
	count mvcc.KeyCount
	kvs   []mvcc.KeyValue
}

// The first byte of an answer. The values are part of the peer protocol.
const (
	answerPage byte = iota
	answerCompacted
	answerUnavailable
	answerUnhealthy
)

// servePage answers another node's request.
func servePage(data *local.Data, request []byte) ([]byte, error) {
	req, err := decodePageRequest(request)
	if err != nil {
		return nil, err
	}
	switch p, err := readPage(data, req); {
	case errors.Is(err, mvcc.ErrCompacted):
		return []byte{answerCompacted}, nil
	case errors.Is(err, local.ErrUnhealthy):
		return []byte{answerUnhealthy}, nil
	case errors.Is(err, multiregion.ErrUnavailable):
		return []byte{answerUnavailable}, nil
	case err != nil:
		return nil, err
	default:
		w := wire.Writer{answerPage}
		w.Bytes(p.count.Span.End)
		w.Int(p.count.Keys)
		p.count.AsOf.Encode(&w)
		for i := range p.kvs {
			p.kvs[i].Encode(&w)
		}
		return w, nil
	}
}

// decodePage reads what servePage answered to a request for the span asked.
func decodePage(answer []byte, asked mvcc.Span) (p page, err error) {
	r := wire.NewReader(answer)
	switch r.Byte() {
	case answerCompacted:
		return p, local.ErrDiscarded
	case answerUnavailable:
		return p, multiregion.ErrUnavailable
	case answerUnhealthy:
		return p, local.ErrUnhealthy
	}
	p.count = mvcc.KeyCount{Span: mvcc.Span{Start: asked.Start, End: r.Bytes()}, Keys: r.Int(), AsOf: mvcc.DecodeRevision(r)}
	for r.More() {
		p.kvs = append(p.kvs, mvcc.DecodeKeyValue(r))
	}
	if r.Finish() != nil || p.count.Span.Empty() {
		return page{}, multiregion.ErrUnavailable
	}
	return p, nil
}

// readPage reads a page from this node's data. A page never goes beyond one subrange.
func readPage(data *local.Data, req pageRequest) (p page, err error) {
	if req.limit == 0 {
		p.count, err = data.Count(req.Read)
		return p, err
	}
	if req.Span.Single() {
		kv, found, err := data.Get(req.Read, req.detail)
		p.count.Span = req.Span
		if found {
			p.kvs = append(p.kvs, kv)
		}
		return p, err
	}
	subrange, err := data.Find(req.Read)
	if err != nil {
		return p, err
	}
	var firstUnread []byte
	size := 0
	p.count.Span, err = data.Scan(subrange, req.Read, req.detail, func(kv mvcc.KeyValue) bool {
		if len(p.kvs) == req.limit || size >= pageBytes {
			firstUnread = bytes.Clone(kv.Key)
			return false
		}
		p.kvs = append(p.kvs, kv)
		size += int(kv.StoredSize())
		return true
	})
	if firstUnread != nil {
		p.count.Span.End = firstUnread
	}
	return p, err
}
