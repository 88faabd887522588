package multiregion

import (
	"context"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// Reader reads the keys up to a revision: the regions, with the ledger's tail
// laid over them. It prefers local replicas. It blocks, tries each replica
// once, and any goroutine may use it.
func (n *Node) Reader(ctx context.Context, l *Ledger, upTo mvcc.Revision) mvcc.Reader {
	r := &regionReader{node: n, ctx: ctx, ledger: l}
	r.overlay = mvcc.Overlay{Tail: l.Tail, Base: r, BaseAt: upTo}
	return &r.overlay
}

// LocalReader is a Reader that never waits for another node.
func (n *Node) LocalReader(l *Ledger, upTo mvcc.Revision) mvcc.Reader {
	return &mvcc.Overlay{Tail: l.Tail, Base: &regionReader{node: n, ledger: l}, BaseAt: upTo}
}

type regionReader struct {
	node    *Node
	ctx     context.Context // nil if other nodes must not be asked
	ledger  *Ledger
	overlay mvcc.Overlay // shares the allocation
}

func (r *regionReader) Get(key []byte, at mvcc.Revision) (mvcc.KeyValue, bool, error) {
	_, need := r.ledger.dropped.At(key)
	kv, found, err := r.node.get(read{span: mvcc.Span{Start: key}, at: at, need: need})
	if !worthAskingOthers(err) {
		return kv, found, err
	}
	p, err := r.askReplicas(remoteRead{read: read{span: mvcc.SpanOf(key, nil), at: at, need: need}, detail: mvcc.WithValues, limit: 1})
	if err != nil || len(p.kvs) == 0 {
		return mvcc.KeyValue{}, false, err
	}
	return p.kvs[0], true, nil
}

// inParts calls step, which reads a first part of what it is given and returns
// that part, until span is done or step has had enough.
func (r *regionReader) inParts(span mvcc.Span, at mvcc.Revision, step func(read) (mvcc.Span, bool, error)) error {
	for part, need := range r.ledger.dropped.Within(span) {
		for more := true; more; {
			covered, wanted, err := step(read{span: part, at: at, need: need})
			if err != nil || !wanted {
				return err
			}
			part, more = part.Beyond(covered)
		}
	}
	return nil
}

func (r *regionReader) Scan(span mvcc.Span, at mvcc.Revision, detail mvcc.Detail, visit func(mvcc.KeyValue) bool) error {
	wanted, limit := true, firstPageKeys
	return r.inParts(span, at, func(rd read) (mvcc.Span, bool, error) {
		local, err := r.node.pieceFor(rd)
		if err == nil {
			covered, err := r.node.scan(local, rd, detail, func(kv mvcc.KeyValue) bool {
				wanted = visit(kv)
				return wanted
			})
			return covered, wanted, err
		}
		if !worthAskingOthers(err) {
			return mvcc.Span{}, false, err
		}
		p, err := r.askReplicas(remoteRead{read: rd, detail: detail, limit: limit})
		for _, kv := range p.kvs {
			wanted = wanted && visit(kv)
		}
		limit = min(4*limit, maxPageKeys)
		return p.tally.Span, wanted, err
	})
}

func (r *regionReader) Count(span mvcc.Span, at mvcc.Revision) (tallies []mvcc.KeyCount, err error) {
	err = r.inParts(span, at, func(rd read) (mvcc.Span, bool, error) {
		tally, err := r.node.count(rd)
		if worthAskingOthers(err) {
			var p page
			p, err = r.askReplicas(remoteRead{read: rd})
			tally = p.tally
		}
		tallies = append(tallies, tally)
		return tally.Span, true, err
	})
	return tallies, err
}
