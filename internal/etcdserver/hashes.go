package etcdserver

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Hashes digests the keys that are live at a revision. History stays out of it,
// so the hash depends neither on compactions nor on the regions.
type Hashes struct{ access access }

// HashKV hashes this member's keys, with no quorum.
func (h *Hashes) HashKV(ctx context.Context, req *pb.HashKVRequest) (*pb.HashKVResponse, error) {
	view, rev := h.access.journal.View(), mvcc.Revision(req.Revision)
	if rev <= 0 {
		rev = view.Revision
	}
	sum, err := h.at(ctx, rev)
	if err != nil {
		return nil, err
	}
	header := h.access.header(max(rev, view.Revision))
	return &pb.HashKVResponse{Header: header, Hash: sum, CompactRevision: int64(view.Compacted), HashRevision: int64(rev)}, nil
}

func (h *Hashes) at(ctx context.Context, rev mvcc.Revision) (uint32, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	// Scripts take a hash of zero, which JSON leaves out, for none.
	w := wire.Writer("keys")
	_, _ = sum.Write(w)
	everything := &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, Revision: int64(rev), Serializable: true}
	err := (&KV{access: h.access}).RangeStream(asServer(ctx), everything, func(chunk *pb.RangeResponse) error {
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

func (h *Hashes) serve(ctx context.Context, request []byte) ([]byte, error) {
	rev := mvcc.DecodeRevision(wire.NewReader(request))
	if err := h.access.await(ctx, func() bool { return h.access.journal.View().Revision >= rev }); err != nil {
		return nil, err
	}
	sum, err := h.at(ctx, rev)
	var w wire.Writer
	w.Uint(uint64(sum))
	return w, err
}

// survey returns the hashes of the members that can give one, at this one's revision.
func (h *Hashes) survey(ctx context.Context) (mvcc.Revision, map[raftimpl.NodeID]uint32) {
	a, view := h.access, h.access.journal.View()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var request wire.Writer
	view.Revision.Encode(&request)

	var mu sync.Mutex
	var asking sync.WaitGroup
	sums, began := map[raftimpl.NodeID]uint32{}, time.Now()
	for _, m := range view.Members {
		asking.Go(func() {
			answer, err := a.env.Network.Call(ctx, m.ID, channel.Hash, request)
			if m.ID == a.env.Self {
				// The others get as long again, so that one that hangs does not hold this one up for good.
				time.AfterFunc(time.Since(began)+requestTimeout(a.env), cancel)
			}
			if err != nil {
				a.env.Logger.Warn("left a member out of the comparison of hashes", "member", m.ID, "cause", err)
				return
			}
			mu.Lock()
			defer mu.Unlock()
			sums[m.ID] = uint32(wire.NewReader(answer).Uint())
		})
	}
	asking.Wait()
	return view.Revision, sums
}

// dissenters returns the members whose hash is not that of most, or all that answered if no hash is.
func dissenters(sums map[raftimpl.NodeID]uint32) []raftimpl.NodeID {
	votes := map[uint32]int{}
	for _, sum := range sums {
		votes[sum]++
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(sums)), func(id raftimpl.NodeID) bool { return 2*votes[sums[id]] > len(sums) })
}

// checkOwn fails unless most of the members that answer have this one's keys.
// Damage is no reason to: once it is found, reads go to other replicas.
func (h *Hashes) checkOwn(ctx context.Context) error {
	a := h.access
	rev, sums := h.survey(ctx)
	if slices.Contains(dissenters(sums), a.env.Self) {
		scrubbed := make(chan struct{})
		a.env.Loop.Post(func() { a.regions.Scrub(func() { close(scrubbed) }) })
		select {
		case <-scrubbed:
		case <-ctx.Done():
			return ctx.Err()
		}
		if rev, sums = h.survey(ctx); slices.Contains(dissenters(sums), a.env.Self) {
			return fmt.Errorf("found data inconsistency with peers: at revision %d the members' hashes are %v; replace the member that is wrong", rev, sums)
		}
	}
	a.env.Logger.Info("initial corruption checking passed; no corruption", "revision", rev, "members", len(sums))
	return ctx.Err()
}
