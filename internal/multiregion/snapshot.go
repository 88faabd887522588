package multiregion

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const chunkBytes = 1 << 20

// OpenSnapshot implements host.Machine. Versions never change, so the source
// needs only to keep them from being discarded.
func (r *replica) OpenSnapshot() host.SnapshotSource {
	s := r.state
	assessed := r.node.scrubber.condition.ailment == ailmentAssessed
	if assessed {
		s = s.withoutCompacted()
		r.node.env.Logger.Warn("sending a snapshot from a damaged store", "region", r.id)
		r.node.env.Trace.Emit(trace.Event{Kind: trace.DamagedSnapshotSent, Region: uint64(r.id)})
	}
	source := &snapshotSource{assessed: assessed, node: r.node, state: s, release: r.node.env.FlushTracker.Hold(s.safePoint())}
	for _, p := range s.pieces {
		export := r.node.env.Store.Export(p.StoredSpan, p.SafePoint, p.Through)
		source.exports = append(source.exports, &pieceExport{piece: p, export: export, gauge: mvcc.UsageScan{Compacted: p.Compacted}})
	}
	return source
}

// withoutCompacted gives up the versions between the safe point and the compaction
// point. The totals do not count those, so nothing shows that damage has spared them.
func (s *state) withoutCompacted() *state {
	next := s.after(s.applied)
	for i, p := range next.pieces {
		next.pieces[i] = new(*p)
		next.pieces[i].SafePoint = max(p.SafePoint, p.Compacted)
	}
	return next
}

type snapshotSource struct {
	node    *Node
	state   *state
	exports []*pieceExport // those not finished
	release func()
	// assessed says that damage elsewhere in the store is known to have spared the replica.
	assessed bool
}

func (s *snapshotSource) Header() []byte { return s.state.record().Value }
func (s *snapshotSource) Close()         { s.release() }

func (s *snapshotSource) Next() ([]byte, error) {
	// The version that ends a chunk goes past chunkBytes.
	chunk := make(wire.Writer, 0, min(max(s.state.usage().Bytes, 0), chunkBytes)*9/8)
	for len(s.exports) > 0 && len(chunk) < chunkBytes {
		x := s.exports[0]
		more, err := x.next(&chunk)
		if err != nil {
			return nil, s.node.confirm(x.piece, x.piece.Span, math.MaxInt64, err)
		}
		if !more {
			s.exports = s.exports[1:]
		}
	}
	if err := s.node.env.Store.Damage(); err != nil && !s.assessed {
		return nil, err
	}
	if !s.node.stillHolds(s.state.pieces) {
		return nil, errors.New("the replica was replaced, or found damaged, while its snapshot was being read")
	}
	if len(chunk) == 0 {
		return nil, io.EOF
	}
	return chunk, nil
}

// pieceExport holds what it reads to the piece's totals. A record that is missing
// would otherwise be so in each copy made from this one, and in each reseed of those.
type pieceExport struct {
	piece  *piece
	export *mvcc.Export
	gauge  mvcc.UsageScan
	found  mvcc.Usage
}

func (x *pieceExport) next(chunk *wire.Writer) (more bool, err error) {
	start := len(*chunk)
	if more, err = x.export.Next(chunk, chunkBytes); err != nil {
		return false, err
	}
	for r := wire.NewReader((*chunk)[start:]); r.More(); {
		kv := mvcc.DecodeKeyValue(r)
		if version, kept := x.gauge.Take(&kv); kept {
			x.found.Add(version)
		}
	}
	if more {
		return true, nil
	}
	return false, x.piece.checkUsage(x.found)
}

// ReceiveSnapshot implements host.Machine.
func (r *replica) ReceiveSnapshot(p host.Progress, header []byte) (host.SnapshotSink, error) {
	next, err := decodeState(header)
	if err != nil {
		return nil, fmt.Errorf("reading a snapshot's header: %w", err)
	}
	if err := r.node.shortage.checkRoomForSnapshot(next.usage().Bytes); err != nil {
		return nil, err
	}
	next.serial, next.applied = r.serial, p.Position
	if _, ok := r.makeRoom(next.Span); !ok {
		return nil, errors.New("another replica here still holds some of the snapshot's keys")
	}
	// Chunks bring each key's newest version first, which is safe only while
	// none of its tombstones can be purged.
	return &snapshotSink{replica: r, next: next, release: r.node.env.FlushTracker.Hold(next.safePoint())}, nil
}

// makeRoom returns the replicas that a snapshot of span would swallow. It can
// swallow only those that the journal knows to be merged away. Any other must
// first catch up or be removed, since its data may be a live region's last copy.
func (r *replica) makeRoom(span mvcc.Span) (swallowed []*replica, ok bool) {
	for _, other := range r.node.owners.Within(span) {
		switch {
		case other == nil || other == r || slices.Contains(swallowed, other):
		case other.merged && !other.busy:
			swallowed = append(swallowed, other)
		default:
			return nil, false
		}
	}
	return swallowed, true
}

type snapshotSink struct {
	replica    *replica
	next       *state
	generation mvcc.Generation // zero until the first job
	swallowed  []*replica
	release    func()
}

func (s *snapshotSink) claimGeneration() (err error) {
	if s.generation == 0 {
		s.generation, err = s.replica.node.env.Store.NewGeneration()
	}
	return err
}

func (s *snapshotSink) Write(chunk []byte) error {
	if err := s.replica.node.shortage.checkRoomForSnapshot(0); err != nil {
		return err
	}
	if err := s.claimGeneration(); err != nil {
		return err
	}
	versions := mvcc.NewBatch(0, int64(len(chunk)))
	r := wire.NewReader(chunk)
	for r.More() {
		kv := mvcc.DecodeKeyValue(r)
		if len(kv.Key) == 0 || kv.Modified <= mvcc.FirstRevision || !s.next.Span.Contains(kv.Key) {
			r.Fail()
		}
		versions.Add(s.generation, &kv)
	}
	if err := r.Finish(); err != nil {
		return fmt.Errorf("reading a region's snapshot: %w", err)
	}
	return s.replica.node.env.Store.Write(versions)
}

// Prepare claims the span, so that two snapshots cannot both be installed over a key.
func (s *snapshotSink) Prepare(ready func(bool)) {
	r := s.replica
	swallowed, ok := r.makeRoom(s.next.Span)
	if !ok || r.busy {
		ready(false)
		return
	}
	r.busy, s.swallowed = true, swallowed
	for _, other := range swallowed {
		other.stop()
	}
	r.node.owners.Set(s.next.Span, r)
	r.node.env.Logger.Debug("staged a region snapshot", "region", r.id)
	r.node.env.Trace.Emit(trace.Event{Kind: trace.SnapshotStaged, Region: uint64(r.id)})
	ready(true)
}

func (s *snapshotSink) Commit() error {
	if err := s.claimGeneration(); err != nil {
		return err
	}
	for _, p := range s.next.pieces {
		p.Generation = s.generation
	}
	store := s.replica.node.env.Store
	records := []mvcc.Record{s.next.record()}
	for _, other := range s.swallowed {
		records = append(records, obituary(other.id, never)...)
	}
	if _, err := store.SetRecords(records...); err != nil {
		return err
	}
	return store.Flush()
}

func (s *snapshotSink) Install() {
	r, n := s.replica, s.replica.node
	old := r.state
	s.next.resetCaches(n.env.Store)
	for _, other := range s.swallowed {
		n.remove(other, never)
		n.release(other, never)
	}
	r.busy = false
	n.publish(r, s.next)
	r.flushed(s.next.applied.Index, s.release)
	// Only now can no reader take this data for current.
	n.erase(old)
	for _, other := range s.swallowed {
		n.erase(other.state)
		n.env.Logger.Debug("a snapshot swallowed a replica", "region", other.id, "by", r.id)
		n.env.Trace.Emit(trace.Event{Kind: trace.SnapshotReplacedReplica, Region: uint64(other.id)})
	}
	n.env.Logger.Info("installed a region snapshot", "region", s.next.ID, "index", s.next.applied.Index)
	n.env.Trace.Emit(trace.Event{Kind: trace.SnapshotInstalled, Region: uint64(s.next.ID)})
}

func (s *snapshotSink) Abort() {
	s.release()
	if s.generation != 0 {
		s.replica.node.env.FlushTracker.Erase(mvcc.StoredSpan{Generation: s.generation}, true)
	}
}
