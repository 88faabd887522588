package mvcc

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// chunkBytes is about the size of one message of a RangeStream.
const chunkBytes = 1 << 20

// RangeStream answers a range in chunks, all at the revision of the first. The request must
// have no revision filters. In key order the stream holds no keys between chunks. In any other
// order it reads the whole range at once, in order to sort it.
type RangeStream struct {
	req *pb.RangeRequest
	// rest is the keys that are still to be sent, and sent counts those before it.
	rest Span
	// at and header are fixed by the first chunk.
	at     Revision
	header *pb.ResponseHeader
	sent   int64
	// sorted is the unsent part of a range that was read whole.
	sorted *pb.RangeResponse
}

// NewRangeStream returns a stream that has read nothing yet.
func NewRangeStream(req *pb.RangeRequest) *RangeStream {
	return &RangeStream{req: req, rest: SpanOf(req.Key, req.RangeEnd)}
}

// Next reads a chunk from s, which must be no older than the snapshots of earlier calls. Only
// the last chunk has Header, Count and More set. After an error the same chunk can be asked
// for again.
func (rs *RangeStream) Next(s Snapshot) (*pb.RangeResponse, error) {
	if rs.req.CountOnly || sortOrder(rs.req) != nil {
		return rs.nextSorted(s)
	}
	if rs.header == nil {
		at, err := s.resolve(rs.req.Revision)
		if err != nil {
			return nil, err
		}
		rs.at, rs.header = at, s.header()
	}
	if rs.at < s.Compacted {
		return nil, ErrCompacted
	}

	chunk := &pb.RangeResponse{}
	sent := rs.sent
	var size int64
	var unsent *Span
	err := s.visit(rs.rest, rs.at, Detail(!rs.req.KeysOnly), func(kv KeyValue) (int64, bool, error) {
		chunk.More = rs.req.Limit > 0 && sent == rs.req.Limit
		if chunk.More || size >= chunkBytes {
			unsent = &Span{kv.Key, rs.rest.End}
			return 0, false, nil
		}
		out, err := kv.Proto()
		if rs.req.KeysOnly {
			omitValue(out, false)
		}
		chunk.Kvs = append(chunk.Kvs, out)
		sent++
		held := memory(out.Key, out.Value)
		size += held
		return held, true, err
	})
	if err == nil && chunk.More {
		chunk.Count, err = count(s.Reader, *unsent, rs.at)
	}
	switch {
	case err != nil:
		return nil, err
	case unsent == nil || chunk.More:
		chunk.Header = rs.header
		chunk.Count += sent
	default:
		rs.rest, rs.sent = *unsent, sent
	}
	return chunk, nil
}

func (rs *RangeStream) nextSorted(s Snapshot) (*pb.RangeResponse, error) {
	if rs.sorted == nil {
		whole, err := s.Range(rs.req)
		if err != nil {
			return nil, err
		}
		rs.sorted = whole
	}
	return rs.NextHeld(), nil
}

// NextHeld returns the next chunk of a range that Next had to read whole, or nil if it is not
// such a range. It needs no snapshot, and the Meter was charged for the whole range when it
// was read.
func (rs *RangeStream) NextHeld() *pb.RangeResponse {
	var size int64
	for i, kv := range rs.sorted.GetKvs() {
		if size >= chunkBytes {
			chunk := &pb.RangeResponse{Kvs: rs.sorted.Kvs[:i]}
			rs.sorted.Kvs = rs.sorted.Kvs[i:]
			return chunk
		}
		size += memory(kv.Key, kv.Value)
	}
	return rs.sorted
}
