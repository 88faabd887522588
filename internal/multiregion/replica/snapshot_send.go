package replica

import (
	"errors"
	"io"
	"math"

	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/trace"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// chunkBytes is the size at which a chunk of a snapshot ends.
const chunkBytes = 1 << 20

// snapshotSource reads a replica's state and versions for another node. It
// implements host.SnapshotSource. Versions never change, so it copies nothing in
// advance: it only holds the safe point, which keeps them from being discarded.
type snapshotSource struct {
	data  *local.Data
	state *state
	// exports are those of the subranges that are not finished.
	exports          []*subrangeExport
	releaseSafePoint func()
	// damageAssessed says that the store has damage, and that every replica has been checked since it was found.
	damageAssessed bool
}

func newSnapshotSource(r *replica) *snapshotSource {
	config, s := r.config, r.state
	assessed := config.DamageAssessed()
	if assessed {
		s = withoutCompacted(s)
		config.Logger.Warn("sending a snapshot from a damaged store", "region", r.id)
		config.Trace.Emit(trace.Event{Kind: trace.DamagedSnapshotSent, Region: uint64(r.id)})
	}
	source := &snapshotSource{
		data: config.Data, state: s, damageAssessed: assessed,
		releaseSafePoint: config.FlushTracker.Hold(s.subranges.SafePoint()),
	}
	for _, subrange := range s.subranges {
		source.exports = append(source.exports, &subrangeExport{
			subrange: subrange,
			export:   config.Data.Store().Export(subrange.StoredSpan, subrange.SafePoint, subrange.Through),
			scan:     mvcc.UsageScan{Compacted: subrange.Compacted},
		})
	}
	return source
}

// withoutCompacted gives up the versions between the safe point and the compaction
// point. A subrange's Usage does not count those, so nothing can show that damage has spared them.
func withoutCompacted(s *state) *state {
	next := s.after(s.applied)
	for i, subrange := range next.subranges {
		next.subranges[i] = new(*subrange)
		next.subranges[i].SafePoint = max(subrange.SafePoint, subrange.Compacted)
	}
	return next
}

func (s *snapshotSource) Header() []byte { return s.state.record().Value }

func (s *snapshotSource) Close() { s.releaseSafePoint() }

func (s *snapshotSource) Next() ([]byte, error) {
	// The extra eighth is for the version that ends a chunk, which goes past chunkBytes.
	chunk := make(wire.Writer, 0, min(max(s.state.subranges.Usage().Bytes, 0), chunkBytes)*9/8)
	for len(s.exports) > 0 && len(chunk) < chunkBytes {
		x := s.exports[0]
		more, err := x.next(&chunk)
		if err != nil {
			return nil, s.data.Validate(x.subrange, x.subrange.Span, math.MaxInt64, err)
		}
		if !more {
			s.exports = s.exports[1:]
		}
	}
	if err := s.data.Store().Damage(); err != nil && !s.damageAssessed {
		return nil, err
	}
	if !s.data.StillHolds(s.state.subranges) {
		return nil, errors.New("the replica was replaced, or found damaged, while its snapshot was being read")
	}
	if len(chunk) == 0 {
		return nil, io.EOF
	}
	return chunk, nil
}

// subrangeExport reads one subrange for a snapshot, and checks what it has read
// against the subrange's Usage. Otherwise a record that has gone missing here
// would be missing from every copy that is made from this one.
type subrangeExport struct {
	subrange *local.Subrange
	export   *mvcc.Export
	scan     mvcc.UsageScan
	found    mvcc.Usage
}

func (x *subrangeExport) next(chunk *wire.Writer) (more bool, err error) {
	start := len(*chunk)
	if more, err = x.export.Next(chunk, chunkBytes); err != nil {
		return false, err
	}
	for r := wire.NewReader((*chunk)[start:]); r.More(); {
		kv := mvcc.DecodeKeyValue(r)
		if version, kept := x.scan.Take(&kv); kept {
			x.found.Add(version)
		}
	}
	if more {
		return true, nil
	}
	return false, x.subrange.CheckUsage(x.found)
}
