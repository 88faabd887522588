// Package reader reads keys from the regions, with the journal's tail laid over
// them. It uses this node's replicas where it can and those of other nodes where
// it cannot, and it serves such reads for other nodes. It knows nothing of Raft:
// any replica that has come far enough can serve a read.
package reader

import (
	"context"
	"errors"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Network carries reads between nodes. A peer.Network is one.
type Network interface {
	Call(ctx context.Context, to raftimpl.NodeID, ch channel.ID, request []byte) ([]byte, error)
	Serve(ch channel.ID, answer func(ctx context.Context, request []byte) ([]byte, error))
}

// Source makes readers of the regions for one node. Any goroutine may use it.
type Source struct {
	data   *local.Data
	remote remoteReplicas
}

// NewSource returns the Source of the node self, and starts to serve other
// nodes' reads from data. timeout bounds each call to another node.
func NewSource(self raftimpl.NodeID, data *local.Data, network Network, timeout time.Duration) *Source {
	network.Serve(channel.RegionRead, func(_ context.Context, request []byte) ([]byte, error) {
		return servePage(data, request)
	})
	return &Source{
		data:   data,
		remote: remoteReplicas{self: self, data: data, network: network, timeout: timeout, failed: map[raftimpl.NodeID]bool{}},
	}
}

// Reader returns a reader of the keys up to a revision, as a ledger has them.
// Its methods block. When no replica can serve they fail with
// multiregion.ErrUnavailable, and leave it to the caller to try again.
func (s *Source) Reader(ctx context.Context, l *ledger.Ledger, upTo mvcc.Revision) mvcc.Reader {
	r := &regionReader{source: s, ctx: ctx, ledger: l}
	r.overlay = mvcc.Overlay{Tail: l.Tail, Base: r, BaseAt: upTo}
	return &r.overlay
}

// LocalReader is like Reader, but fails rather than ask another node.
func (s *Source) LocalReader(l *ledger.Ledger, upTo mvcc.Revision) mvcc.Reader {
	return &mvcc.Overlay{Tail: l.Tail, Base: &regionReader{source: s, ledger: l}, BaseAt: upTo}
}

// IntactCopy returns a key from any replica of its region that can read it, as the region alone has it. It
// blocks. The error is mvcc.ErrDamaged if every replica has answered that it cannot.
func (s *Source) IntactCopy(ctx context.Context, region *multiregion.Descriptor, rd local.Read) (mvcc.KeyValue, error) {
	p, err := s.remote.read(ctx, region, pageRequest{Read: rd, detail: mvcc.WithValues, limit: 1})
	if err != nil || len(p.kvs) == 0 {
		return mvcc.KeyValue{}, err
	}
	return p.kvs[0], nil
}

// regionReader reads the regions alone, as the base beneath a tail.
type regionReader struct {
	source *Source
	// ctx is nil if other nodes must not be asked.
	ctx    context.Context
	ledger *ledger.Ledger
	// overlay is the reader that has this one as its base. It is here to save an allocation.
	overlay mvcc.Overlay
}

func (r *regionReader) Get(key []byte, at mvcc.Revision, detail mvcc.Detail) (mvcc.KeyValue, bool, error) {
	_, need := r.ledger.Dropped().At(key)
	kv, found, err := r.source.data.Get(local.Read{Span: mvcc.Span{Start: key}, At: at, Need: need}, detail)
	if !worthAskingOthers(err) {
		return kv, found, err
	}
	rd := local.Read{Span: mvcc.SpanOf(key, nil), At: at, Need: need}
	p, err := r.askReplicas(pageRequest{Read: rd, detail: detail, limit: 1})
	if err != nil || len(p.kvs) == 0 {
		return mvcc.KeyValue{}, false, err
	}
	return p.kvs[0], true, nil
}

func (r *regionReader) Scan(span mvcc.Span, at mvcc.Revision, detail mvcc.Detail, visit func(mvcc.KeyValue) bool) error {
	wantsMore, limit := true, firstPageKeys
	return r.inParts(span, at, func(rd local.Read) (mvcc.Span, bool, error) {
		subrange, err := r.source.data.Find(rd)
		if err == nil {
			covered, err := r.source.data.Scan(subrange, rd, detail, func(kv mvcc.KeyValue) bool {
				wantsMore = visit(kv)
				return wantsMore
			})
			if !errors.Is(err, local.ErrDamagedValue) {
				return covered, wantsMore, err
			}
		} else if !worthAskingOthers(err) {
			return mvcc.Span{}, false, err
		}
		p, err := r.askReplicas(pageRequest{Read: rd, detail: detail, limit: limit})
		for _, kv := range p.kvs {
			wantsMore = wantsMore && visit(kv)
		}
		limit = min(4*limit, maxPageKeys)
		return p.count.Span, wantsMore, err
	})
}

func (r *regionReader) Count(span mvcc.Span, at mvcc.Revision) (counts []mvcc.KeyCount, err error) {
	err = r.inParts(span, at, func(rd local.Read) (mvcc.Span, bool, error) {
		count, err := r.source.data.Count(rd)
		if worthAskingOthers(err) {
			var p page
			p, err = r.askReplicas(pageRequest{Read: rd})
			count = p.count
		}
		counts = append(counts, count)
		return count.Span, true, err
	})
	return counts, err
}

// inParts walks a span from its start. Each call of step reads a first part of
// what it is given, and returns that part and whether to go on.
func (r *regionReader) inParts(span mvcc.Span, at mvcc.Revision, step func(local.Read) (covered mvcc.Span, goOn bool, err error)) error {
	for part, need := range r.ledger.Dropped().Within(span) {
		for more := true; more; {
			covered, goOn, err := step(local.Read{Span: part, At: at, Need: need})
			if err != nil || !goOn {
				return err
			}
			part, more = part.Beyond(covered)
		}
	}
	return nil
}

// askReplicas gets a page from the region that the directory has for the request's first key.
func (r *regionReader) askReplicas(req pageRequest) (page, error) {
	if r.ctx == nil {
		return page{}, multiregion.ErrUnavailable
	}
	_, region := r.ledger.RegionAt(req.Span.Start)
	return r.source.remote.read(r.ctx, region, req)
}

// worthAskingOthers reports whether another replica might serve a read that failed with err.
func worthAskingOthers(err error) bool {
	return errors.Is(err, multiregion.ErrUnavailable) && !errors.Is(err, local.ErrDiscarded)
}
