package mvcc

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/expect"
)

func sameProto(t *testing.T, req, got, want proto.Message) {
	t.Helper()
	if !proto.Equal(got, want) {
		t.Fatalf("%v:\n got %.3000v\nwant %.3000v", req, got, want)
	}
}

func sameError(t *testing.T, req proto.Message, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%v: got the error %v, want %v", req, got, want)
	}
}

func randomRange(r *rand.Rand, head Revision) *pb.RangeRequest {
	revision := func(oneIn int) int64 {
		if r.IntN(oneIn) > 0 {
			return 0
		}
		return int64(between(r, -2, head+1))
	}
	return &pb.RangeRequest{
		Key: randomKey(r), RangeEnd: randomEnd(r), Revision: revision(3),
		Limit:      pick[int64](r, 0, 0, -1, 1, 2, 3, 7, math.MaxInt64),
		SortOrder:  pb.RangeRequest_SortOrder(r.IntN(3)),
		SortTarget: pb.RangeRequest_SortTarget(r.IntN(2) * r.IntN(5)),
		KeysOnly:   r.IntN(4) == 0, CountOnly: r.IntN(8) == 0,
		MinModRevision: revision(6), MaxModRevision: revision(6), MinCreateRevision: revision(6), MaxCreateRevision: revision(6),
	}
}

func (k keyspace) named(key, rangeEnd []byte) []KeyValue {
	return slices.DeleteFunc(k.within(Span{Start: key}), func(kv KeyValue) bool {
		if len(rangeEnd) == 0 {
			return !bytes.Equal(kv.Key, key)
		}
		return string(rangeEnd) != "\x00" && string(kv.Key) >= string(rangeEnd)
	})
}

// answer filters, sorts and cuts the whole range.
func (k keyspace) answer(req *pb.RangeRequest, head Revision) *pb.RangeResponse {
	kvs := k.named(req.Key, req.RangeEnd)
	resp := &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: int64(head)}, Count: int64(len(kvs))}
	outside := func(rev Revision, low, high int64) bool {
		return low != 0 && int64(rev) < low || high != 0 && int64(rev) > high
	}
	kvs = slices.DeleteFunc(kvs, func(kv KeyValue) bool {
		return req.CountOnly || outside(kv.Modified, req.MinModRevision, req.MaxModRevision) ||
			outside(kv.Created, req.MinCreateRevision, req.MaxCreateRevision)
	})
	rank := func(kv KeyValue) string {
		switch req.SortTarget {
		case pb.RangeRequest_KEY:
			return string(kv.Key)
		case pb.RangeRequest_VALUE:
			return string(kv.plain())
		}
		return fmt.Sprintf("%09d", []int64{0, kv.Version, int64(kv.Created), int64(kv.Modified)}[req.SortTarget])
	}
	slices.SortStableFunc(kvs, func(a, b KeyValue) int {
		if req.SortOrder == pb.RangeRequest_DESCEND {
			return strings.Compare(rank(b), rank(a))
		}
		return strings.Compare(rank(a), rank(b))
	})
	if resp.More = req.Limit > 0 && int64(len(kvs)) > req.Limit; resp.More {
		kvs = kvs[:req.Limit]
	}
	for _, kv := range kvs {
		if req.KeysOnly {
			if kv.Value = (Value{}); req.SortTarget != pb.RangeRequest_VALUE {
				kv.Lease = 0
			}
		}
		resp.Kvs = append(resp.Kvs, expect.Must(kv.Proto()))
	}
	return resp
}

func (h *history) answer(req *pb.RangeRequest, head, compacted Revision) (*pb.RangeResponse, error) {
	switch at := Revision(req.Revision); {
	case at <= 0:
		return h.at[head].answer(req, head), nil
	case at > head:
		return nil, ErrFutureRevision
	case at < compacted:
		return nil, ErrCompacted
	default:
		return h.at[at].answer(req, head), nil
	}
}

func TestRangeWithEveryOption(t *testing.T) {
	eachSeed(t, 40, func(t *testing.T, r *rand.Rand) {
		h := randomHistory(r, 40)
		head := between(r, 20, h.head())
		s := Snapshot{Reader: h.reader(t, r), Revision: head, Compacted: between(r, NeverCompacted, head)}
		for range 150 {
			req := randomRange(r, head)
			got, err := s.Range(req)
			want, wantErr := h.answer(req, head, s.Compacted)
			sameError(t, req, err, wantErr)
			sameProto(t, req, got, want)
		}
	})
}

// bulkyHistory ends with values so large that most ranges take several chunks.
func bulkyHistory(r *rand.Rand) *history {
	h := randomHistory(r, 10)
	keys := maps.Clone(h.at[h.head()])
	var writes []Write
	for _, i := range r.Perm(len(universe))[:9] {
		w := keys.put(universe[i], bytes.Repeat([]byte{byte(i)}, chunkBytes/2), 1, h.head()+1)
		w.Value = pick(r, PlainValue, Compress)(w.plain())
		writes = append(writes, w)
	}
	h.commit(keys, writes)
	return h
}

var errInjected = errors.New("injected")

// flakyReader fails some scans after they have visited keys, as a region that moves does.
type flakyReader struct {
	Reader
	r *rand.Rand
}

func (f flakyReader) Scan(span Span, at Revision, detail Detail, visit func(KeyValue) bool) error {
	if err := f.Reader.Scan(span, at, detail, visit); err != nil || f.r.IntN(4) > 0 {
		return err
	}
	return errInjected
}

func TestRangeStreamAddsUpToTheRangeAtItsFirstRevision(t *testing.T) {
	divided := 0
	eachSeed(t, 4, func(t *testing.T, r *rand.Rand) {
		h := bulkyHistory(r)
		head := h.head()
		h.churn(r, 10)
		reader := flakyReader{h.reader(t, r), r}
		for range 80 {
			req := randomRange(r, head)
			req.MinModRevision, req.MaxModRevision, req.MinCreateRevision, req.MaxCreateRevision = 0, 0, 0, 0
			want, wantErr := h.answer(req, head, 3)
			got, stream := &pb.RangeResponse{}, NewRangeStream(req)
			for s := (Snapshot{Reader: reader, Revision: head, Compacted: 3}); got.Header == nil; {
				chunk, err := stream.Next(s)
				if errors.Is(err, errInjected) {
					continue
				}
				if sameError(t, req, err, wantErr); err != nil {
					got = nil
					break
				}
				if chunk.Header == nil {
					divided++
					same(t, "count and more before the last chunk", chunk.Count != 0 || chunk.More, false)
				}
				if size := proto.Size(chunk); size > 2*chunkBytes {
					t.Fatalf("%v: a chunk of %d bytes", req, size)
				}
				got = &pb.RangeResponse{Header: chunk.Header, Kvs: append(got.Kvs, chunk.Kvs...), Count: chunk.Count, More: chunk.More}
				s.Revision = h.head()
			}
			sameProto(t, req, got, want)
		}
	})
	if divided < 20 {
		t.Fatalf("only %d chunks were followed by another", divided)
	}
}

func TestRangeStreamEndsWhenItsRevisionIsCompacted(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	h := bulkyHistory(r)
	req := &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}}
	stream, reader := NewRangeStream(req), h.reader(t, r)
	_, err := stream.Next(Snapshot{Reader: reader, Revision: h.head(), Compacted: NeverCompacted})
	check(t, err)
	_, err = stream.Next(Snapshot{Reader: reader, Revision: h.head() + 1, Compacted: h.head()})
	check(t, err)
	_, err = stream.Next(Snapshot{Reader: reader, Revision: h.head() + 1, Compacted: h.head() + 1})
	sameError(t, req, err, ErrCompacted)
}
