package multiregion

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// ErrUnavailable says that no replica that was asked could serve a read yet.
// It is worth trying again, with a newer ledger.
var ErrUnavailable = errors.New("no replica can serve the read")

// errDiscarded says that a replica no longer reaches down to a read. A newer
// view of the journal has a newer revision, or else shows the compaction.
var errDiscarded = fmt.Errorf("%w: %w", ErrUnavailable, mvcc.ErrCompacted)

// errUnsound says that a replica is less to be trusted than the read asks.
var errUnsound = fmt.Errorf("%w: its store is damaged", ErrUnavailable)

// read is a request to one replica. It needs no epoch and no leader: a key's
// versions are the same in whichever replica has come far enough.
type read struct {
	span mvcc.Span
	at   mvcc.Revision
	// need is the revision that the replica must have reached. The reader's tail has the rest.
	need mvcc.Revision
	// accepts is the worst that the replica may be.
	accepts health
}

// pieceFor returns the local piece that can serve the start of a read.
func (n *Node) pieceFor(rd read) (*piece, error) {
	switch _, p := n.local.Load().At(rd.span.Start); {
	case p == nil || p.Through < min(rd.need, rd.at):
		return nil, ErrUnavailable
	case rd.at < p.SafePoint:
		return nil, errDiscarded
	case n.healthOf(p) > rd.accepts:
		return nil, errUnsound
	default:
		return p, nil
	}
}

// confirm follows each read of p, which takes no lock: the data was whole if
// it is still in use and still reaches down to at.
func (n *Node) confirm(p *piece, span mvcc.Span, at mvcc.Revision, err error) error {
	if _, now := n.local.Load().At(span.Start); now != p {
		for _, now := range n.local.Load().Within(span) {
			if now == nil || now.Generation != p.Generation || at < now.SafePoint {
				return ErrUnavailable
			}
		}
	}
	if errors.Is(err, mvcc.ErrDamaged) {
		n.wound(p.StoredSpan, err)
		return errUnsound
	}
	return err
}

// stillHolds reports whether the pieces' data has been neither given up nor found damaged.
func (n *Node) stillHolds(pieces []*piece) bool {
	return !slices.ContainsFunc(pieces, func(p *piece) bool {
		return n.confirm(p, p.Span, math.MaxInt64, nil) != nil || n.healthOf(p) == damaged
	})
}

// get reads the first key of the span, and looks at no more of it.
func (n *Node) get(rd read) (mvcc.KeyValue, bool, error) {
	p, err := n.pieceFor(rd)
	if err != nil {
		return mvcc.KeyValue{}, false, err
	}
	key := rd.span.Start
	kv, found, err := n.env.Store.Get(p.Generation, key, rd.at)
	if _, now := n.local.Load().At(key); now != p || err != nil {
		err = n.confirm(p, mvcc.SpanOf(key, nil), rd.at, err)
	}
	return kv, found, err
}

// scan reads as much of the span as one piece holds, and returns that part.
// What it visited counts only if it returns no error.
func (n *Node) scan(p *piece, rd read, detail mvcc.Detail, visit func(mvcc.KeyValue) bool) (mvcc.Span, error) {
	part := mvcc.StoredSpan{Span: rd.span.Intersect(p.Span), Generation: p.Generation}
	return part.Span, n.confirm(p, part.Span, rd.at, n.env.Store.Scan(part, rd.at, detail, visit))
}

// count counts as much of the span as one piece holds.
func (n *Node) count(rd read) (mvcc.KeyCount, error) {
	p, err := n.pieceFor(rd)
	if err != nil {
		return mvcc.KeyCount{}, err
	}
	tally := mvcc.KeyCount{Span: rd.span.Intersect(p.Span), Keys: p.usage.Keys, AsOf: min(rd.at, p.Through)}
	// A piece that split over damage does not know its totals.
	if tally.AsOf == p.Through && tally.Span.Equal(p.Span) && n.healthOf(p) == sound {
		return tally, nil
	}
	tally.Keys, err = p.counter.Count(tally.Span, tally.AsOf)
	return tally, n.confirm(p, tally.Span, tally.AsOf, err)
}
