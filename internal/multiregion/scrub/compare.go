package scrub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// callTimeout allows another node to read a whole region from a busy disk.
const callTimeout = time.Minute

var errDisputed = errors.New("the replicas differ, and no majority says which is right")

// versionSet names the versions of a span up to through that survive a compaction
// at compacted. They are the same in every replica that has reached through and
// has not discarded them, however else the replicas differ.
type versionSet struct {
	span               mvcc.Span
	compacted, through mvcc.Revision
}

func versionsOf(s *local.Subrange) versionSet { return versionSet{s.Span, s.Compacted, s.Through} }

// lowest is the revision that a replica must still be able to read at.
func (v versionSet) lowest() mvcc.Revision { return max(v.compacted, 0) }

// comparer is both sides of the calls by which nodes check each other's copies.
// Its methods block, and any goroutine may use them.
type comparer struct {
	data    *local.Data
	network Network
}

// compare computes a subrange's checksum, and asks the other replicas for theirs
// until one agrees. If two others agree with each other instead, it marks the
// subrange as corrupt. If all answer and no two agree, it returns errDisputed.
func (c comparer) compare(ctx context.Context, s *local.Subrange, others []raftimpl.NodeID) error {
	set := versionsOf(s)
	own, err := c.digest(s, s.Span, set)
	if err != nil {
		return err
	}
	var differing []mvcc.Checksum
	for _, node := range others {
		switch sum, answered := c.askForDigest(ctx, node, set); {
		case !answered:
		case sum == own:
			return nil
		case slices.Contains(differing, sum):
			err := fmt.Errorf("its checksum at revision %d is %x, and that of two others %x: %w", set.through, own, sum, mvcc.ErrDamaged)
			c.data.MarkCorrupt(s.StoredSpan, err)
			return err
		case c.askToVerify(ctx, node, set.span):
			// A differing copy counts only if it passes its own check.
			differing = append(differing, sum)
		}
	}
	if len(others) > 0 && len(differing) == len(others) {
		return errDisputed
	}
	return nil
}

// digest computes the checksum of the part of a set that lies in span, which must
// be within s. If that is all of s, it also checks s against its Usage. It marks
// s as corrupt if it meets damage.
func (c comparer) digest(s *local.Subrange, span mvcc.Span, set versionSet) (mvcc.Checksum, error) {
	usage, sum, err := c.data.Store().Digest(mvcc.StoredSpan{Span: span, Generation: s.Generation}, set.compacted, set.through)
	_, onlyValues := errors.AsType[*mvcc.DamagedValue](err)
	if (err == nil || onlyValues) && span.Equal(s.Span) && set.compacted == s.Compacted && set.through == s.Through {
		err = cmp.Or(s.CheckUsage(usage), err)
	}
	return sum, c.data.Validate(s, span, set.lowest(), err)
}

func (c comparer) askForDigest(ctx context.Context, node raftimpl.NodeID, set versionSet) (sum mvcc.Checksum, answered bool) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var request wire.Writer
	set.span.Encode(&request)
	set.compacted.Encode(&request)
	set.through.Encode(&request)
	answer, err := c.network.Call(ctx, node, channel.Digest, request)
	r := wire.NewReader(answer)
	sum = mvcc.Checksum(r.Uint())
	return sum, err == nil && r.Finish() == nil
}

// serveDigest answers askForDigest. Checksums add up, so it does not matter how the span is divided into subranges here.
func (c comparer) serveDigest(_ context.Context, request []byte) ([]byte, error) {
	r := wire.NewReader(request)
	set := versionSet{mvcc.DecodeSpan(r), mvcc.DecodeRevision(r), mvcc.DecodeRevision(r)}
	if set.through < mvcc.FirstRevision {
		r.Fail()
	}
	if err := r.Finish(); err != nil {
		return nil, err
	}
	var total mvcc.Checksum
	for span, s := range c.data.Published().Within(set.span) {
		if s == nil || s.Through < set.through || set.lowest() < s.SafePoint || c.data.Health(s) == local.Corrupt {
			return nil, multiregion.ErrUnavailable
		}
		sum, err := c.digest(s, span, set)
		if err != nil {
			return nil, err
		}
		total += sum
	}
	var w wire.Writer
	w.Uint(uint64(total))
	return w, nil
}

// askToVerify reports whether a node holds all of a span, and has now read it without meeting damage.
func (c comparer) askToVerify(ctx context.Context, node raftimpl.NodeID, span mvcc.Span) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var request wire.Writer
	span.Encode(&request)
	_, err := c.network.Call(ctx, node, channel.VerifySpan, request)
	return err == nil
}

// serveVerify answers askToVerify. It reads all of each subrange that overlaps the
// span, at its own watermark, because only that can be checked against its Usage.
func (c comparer) serveVerify(_ context.Context, request []byte) ([]byte, error) {
	r := wire.NewReader(request)
	span := mvcc.DecodeSpan(r)
	if err := r.Finish(); err != nil {
		return nil, err
	}
	var subranges local.Subranges
	for _, s := range c.data.Published().Within(span) {
		if s == nil || c.data.Health(s) == local.Corrupt {
			return nil, multiregion.ErrUnavailable
		}
		subranges = append(subranges, s)
	}
	for _, s := range subranges {
		if _, err := c.digest(s, s.Span, versionsOf(s)); err != nil {
			return nil, err
		}
	}
	return nil, nil
}
