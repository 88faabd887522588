package multiregion

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// A scan does not know how many keys its caller wants, so its pages start small and grow.
const (
	firstPageKeys = 64
	maxPageKeys   = 16384
)

// remoteRead asks another node for a first part of a span.
type remoteRead struct {
	read
	detail mvcc.Detail
	limit  int // of keys; zero asks for their count only
}

// page answers a remoteRead. The tally's span is the part that it covers.
type page struct {
	tally mvcc.KeyCount
	kvs   []mvcc.KeyValue
}

// The first byte of an answer. The values are part of the peer protocol.
const (
	answerPage byte = iota
	answerCompacted
	answerUnavailable
	answerUnsound
)

// askReplicas settles for less than a sound replica only when each has said that it is none.
func (r *regionReader) askReplicas(rd remoteRead) (page, error) {
	if r.ctx == nil {
		return page{}, ErrUnavailable
	}
	for rd.accepts = sound; rd.accepts <= damaged; rd.accepts++ {
		if p, err := r.askEach(rd); !errors.Is(err, errUnsound) {
			return p, err
		}
	}
	return page{}, fmt.Errorf("no replica of the keys from %.80q can be read: %w", rd.span.Start, mvcc.ErrDamaged)
}

func (r *regionReader) askEach(rd remoteRead) (page, error) {
	_, region := r.ledger.directory.At(rd.span.Start)
	failure := errUnsound
	for _, replica := range r.node.silent.last(region.Replicas()) {
		p, err := r.ask(replica.Node, rd)
		if !worthAskingOthers(err) {
			return p, err
		}
		if !errors.Is(err, errUnsound) {
			failure = ErrUnavailable
		}
	}
	return page{}, failure
}

func (r *regionReader) ask(node raftimpl.NodeID, rd remoteRead) (page, error) {
	n := r.node
	if node == n.env.Self {
		return n.readPage(rd)
	}
	var request wire.Writer
	rd.span.Encode(&request)
	rd.at.Encode(&request)
	rd.need.Encode(&request)
	request.Byte(byte(rd.accepts))
	request.Bool(bool(rd.detail))
	request.Uint(uint64(rd.limit))

	ctx, cancel := context.WithTimeout(r.ctx, 2*n.env.ElectionTimeout)
	defer cancel()
	answer, err := n.env.Network.Call(ctx, node, channel.RegionRead, request)
	if r.ctx.Err() == nil {
		n.silent.note(node, err != nil)
	}
	if err != nil {
		return page{}, ErrUnavailable
	}
	return decodePage(answer, rd.span)
}

func worthAskingOthers(err error) bool {
	return errors.Is(err, ErrUnavailable) && !errors.Is(err, errDiscarded)
}

func decodePage(answer []byte, asked mvcc.Span) (p page, err error) {
	r := wire.NewReader(answer)
	switch r.Byte() {
	case answerCompacted:
		return p, errDiscarded
	case answerUnavailable:
		return p, ErrUnavailable
	case answerUnsound:
		return p, errUnsound
	}
	p.tally = mvcc.KeyCount{Span: mvcc.Span{Start: asked.Start, End: r.Bytes()}, Keys: r.Int(), AsOf: mvcc.DecodeRevision(r)}
	for r.More() {
		p.kvs = append(p.kvs, mvcc.DecodeKeyValue(r))
	}
	if r.Finish() != nil || p.tally.Span.Empty() {
		return page{}, ErrUnavailable
	}
	return p, nil
}

func (n *Node) serveRead(_ context.Context, request []byte) ([]byte, error) {
	r := wire.NewReader(request)
	rd := remoteRead{
		read:   read{mvcc.DecodeSpan(r), mvcc.DecodeRevision(r), mvcc.DecodeRevision(r), health(r.Byte())},
		detail: mvcc.Detail(r.Bool()),
		limit:  int(min(r.Uint(), maxPageKeys)),
	}
	if rd.at < mvcc.FirstRevision || rd.span.Empty() {
		r.Fail()
	}
	if err := r.Finish(); err != nil {
		return nil, err
	}
	switch p, err := n.readPage(rd); {
	case errors.Is(err, mvcc.ErrCompacted):
		return []byte{answerCompacted}, nil
	case errors.Is(err, errUnsound):
		return []byte{answerUnsound}, nil
	case errors.Is(err, ErrUnavailable):
		return []byte{answerUnavailable}, nil
	case err != nil:
		return nil, err
	default:
		w := wire.Writer{answerPage}
		w.Bytes(p.tally.Span.End)
		w.Int(p.tally.Keys)
		p.tally.AsOf.Encode(&w)
		for i := range p.kvs {
			p.kvs[i].Encode(&w)
		}
		return w, nil
	}
}

func (n *Node) readPage(rd remoteRead) (p page, err error) {
	if rd.limit == 0 {
		p.tally, err = n.count(rd.read)
		return p, err
	}
	if rd.span.Single() {
		kv, found, err := n.get(rd.read)
		if p.tally.Span = rd.span; found {
			p.kvs = append(p.kvs, kv)
		}
		return p, err
	}
	local, err := n.pieceFor(rd.read)
	if err != nil {
		return p, err
	}
	var unread []byte
	size := 0
	p.tally.Span, err = n.scan(local, rd.read, rd.detail, func(kv mvcc.KeyValue) bool {
		if len(p.kvs) == rd.limit || size >= chunkBytes {
			unread = bytes.Clone(kv.Key)
			return false
		}
		p.kvs, size = append(p.kvs, kv), size+len(kv.Key)+len(kv.Value)
		return true
	})
	if unread != nil {
		p.tally.Span.End = unread
	}
	return p, err
}

// silence remembers the nodes whose last call failed, so that one frozen node
// does not cost every read a timeout. Any goroutine may use it.
type silence struct {
	mu    sync.Mutex
	nodes map[raftimpl.NodeID]bool
}

func (s *silence) note(node raftimpl.NodeID, silent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if silent {
		s.nodes[node] = true
	} else {
		delete(s.nodes, node)
	}
}

// last moves the replicas on silent nodes to the end.
func (s *silence) last(replicas []raftimpl.ReplicaID) []raftimpl.ReplicaID {
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.SortStableFunc(replicas, func(a, b raftimpl.ReplicaID) int { return trueFirst(!s.nodes[a.Node], !s.nodes[b.Node]) })
	return replicas
}
