package service

import (
	"context"
	"hash/crc32"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Hashes computes the hash of the keys that are live at a revision. Older versions
// stay out of it, so the hash depends neither on compactions nor on the regions.
type Hashes struct {
	kv      *KV
	views   *request.Views
	headers Headers
}

// NewHashes reads the keys through kv.
func NewHashes(kv *KV, v *request.Views, h Headers) *Hashes {
	return &Hashes{kv: kv, views: v, headers: h}
}

// HashKV hashes this member's keys, with no quorum.
func (h *Hashes) HashKV(ctx context.Context, req *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	view, rev := h.views.Latest(), mvcc.Revision(req.Revision)
	if rev <= 0 {
		rev = view.Revision
	}
	sum, err := h.at(ctx, rev)
	if err != nil {
		return nil, err
	}
	header := h.headers.At(max(rev, view.Revision))
	return &pb.HashKVResponse{Header: header, Hash: sum, CompactRevision: int64(view.Compacted), HashRevision: int64(rev)}, nil
}

func (h *Hashes) at(ctx context.Context, rev mvcc.Revision) (uint32, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	// The prefix keeps an empty store's hash from being zero, which JSON leaves out and scripts take for a missing hash.
	w := wire.Writer("keys")
	_, _ = sum.Write(w)
	everything := &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, Revision: int64(rev), Serializable: true}
	err := h.kv.RangeStream(request.AsServer(ctx), everything, func(chunk *pb.RangeResponse) error {
		for _, kv := range chunk.Kvs {
			w = w[:0]
			w.Bytes(kv.Key)
			w.Bytes(kv.Value)
			for _, n := range [...]int64{kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease} {
				w.Int(n)
			}
			_, _ = sum.Write(w) // never fails
		}
		return ctx.Err()
	})
	return sum.Sum32(), err
}
