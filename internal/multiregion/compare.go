package multiregion

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// digestTimeout is for reading a whole region from a busy disk.
const digestTimeout = time.Minute

var errDisputed = errors.New("the replicas differ, and no majority says which is right")

// versionSet is the versions of a span up to through that a compaction leaves.
// It is the same in every replica that has come so far and still reaches down so far.
type versionSet struct {
	span               mvcc.Span
	compacted, through mvcc.Revision
}

func (s versionSet) lowest() mvcc.Revision { return max(s.compacted, 0) }

func (p *piece) versions() versionSet { return versionSet{p.Span, p.Compacted, p.Through} }

// digest reads the part of a set that lies in span, within one piece. It blocks, and notes the damage that it meets.
func (n *Node) digest(p *piece, span mvcc.Span, set versionSet) (mvcc.Checksum, error) {
	usage, sum, err := n.env.Store.Digest(mvcc.StoredSpan{Span: span, Generation: p.Generation}, set.compacted, set.through)
	if err == nil && span.Equal(p.Span) && set.compacted == p.Compacted && set.through == p.Through {
		err = p.checkUsage(usage)
	}
	return sum, n.confirm(p, span, set.lowest(), err)
}

func (n *Node) serveDigest(_ context.Context, request []byte) ([]byte, error) {
	r := wire.NewReader(request)
	set := versionSet{mvcc.DecodeSpan(r), mvcc.DecodeRevision(r), mvcc.DecodeRevision(r)}
	if set.through < mvcc.FirstRevision {
		r.Fail()
	}
	if err := r.Finish(); err != nil {
		return nil, err
	}
	var total mvcc.Checksum
	for span, p := range n.local.Load().Within(set.span) {
		if p == nil || p.Through < set.through || set.lowest() < p.SafePoint || n.healthOf(p) == damaged {
			return nil, ErrUnavailable
		}
		sum, err := n.digest(p, span, set)
		if err != nil {
			return nil, err
		}
		total += sum
	}
	var w wire.Writer
	w.Uint(uint64(total))
	return w, nil
}

// compare reads a piece, and has the other replicas read theirs until one agrees. It blocks.
func (n *Node) compare(ctx context.Context, p *piece, others []raftimpl.NodeID) error {
	set := p.versions()
	own, err := n.digest(p, p.Span, set)
	if err != nil {
		return err
	}
	var differing []mvcc.Checksum
	for _, node := range others {
		switch sum, answered := n.askDigest(ctx, node, set); {
		case !answered:
		case sum == own:
			return nil
		case slices.Contains(differing, sum):
			err := fmt.Errorf("its checksum at revision %d is %x, and that of two others %x: %w", set.through, own, sum, mvcc.ErrDamaged)
			n.wound(p.StoredSpan, err)
			return err
		case n.askToCheck(ctx, node, set.span):
			// A copy that is at odds with its own totals has no say.
			differing = append(differing, sum)
		}
	}
	if len(others) > 0 && len(differing) == len(others) {
		return errDisputed
	}
	return nil
}

func (n *Node) askDigest(ctx context.Context, node raftimpl.NodeID, set versionSet) (mvcc.Checksum, bool) {
	ctx, cancel := context.WithTimeout(ctx, digestTimeout)
	defer cancel()
	var request wire.Writer
	set.span.Encode(&request)
	set.compacted.Encode(&request)
	set.through.Encode(&request)
	answer, err := n.env.Network.Call(ctx, node, channel.Digest, request)
	r := wire.NewReader(answer)
	return mvcc.Checksum(r.Uint()), err == nil && r.Finish() == nil
}
