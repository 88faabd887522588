package multiregion

import (
	"context"
	"slices"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// findWitnesses has another voter read its own copy of each of a damaged node's
// regions, from a key on. That a node has met no damage says little: its last
// pass may be half a day old, and this node's copy the last whole one.
func (s *scrubber) findWitnesses(from []byte) {
	n := s.node
	for span, r := range n.owners.Within(mvcc.Span{Start: from}) {
		if r == nil || r.state == nil {
			continue
		}
		voters, bytes, witnessed := r.state.voters(), r.state.usage().Bytes, false
		n.env.Loop.Go(func() {
			witnessed = slices.ContainsFunc(voters, func(node raftimpl.NodeID) bool {
				return node != n.env.Self && n.askToCheck(s.stopping, node, span)
			})
		}, func() {
			switch {
			case !witnessed:
				n.env.Loop.After(n.env.ElectionTimeout, func() { s.findWitnesses(span.Start) })
			case len(span.End) > 0:
				n.env.Loop.After(readingTime(bytes, urgentBytesPerSecond), func() { s.findWitnesses(span.End) })
			default:
				s.condition.witnessed = true
			}
		})
		return
	}
	s.condition.witnessed = true
}

// askToCheck reports whether a node holds the span, and has now read it without meeting damage. It blocks.
func (n *Node) askToCheck(ctx context.Context, node raftimpl.NodeID, span mvcc.Span) bool {
	ctx, cancel := context.WithTimeout(ctx, digestTimeout)
	defer cancel()
	var request wire.Writer
	span.Encode(&request)
	_, err := n.env.Network.Call(ctx, node, channel.VerifySpan, request)
	return err == nil
}

// serveCheck reads whole pieces as far as they have come, since only those have totals to be held to.
func (n *Node) serveCheck(_ context.Context, request []byte) ([]byte, error) {
	r := wire.NewReader(request)
	span := mvcc.DecodeSpan(r)
	if err := r.Finish(); err != nil {
		return nil, err
	}
	var pieces []*piece
	for _, p := range n.local.Load().Within(span) {
		if p == nil || n.healthOf(p) == damaged {
			return nil, ErrUnavailable
		}
		pieces = append(pieces, p)
	}
	for _, p := range pieces {
		if _, err := n.digest(p, p.Span, p.versions()); err != nil {
			return nil, err
		}
	}
	return nil, nil
}
