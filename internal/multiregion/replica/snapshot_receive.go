package replica

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/trace"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// snapshotSink replaces a replica's state and data by a snapshot. It implements
// host.SnapshotSink. The versions go into a fresh generation, where no old
// tombstone can hide them and no reader sees them before Install.
type snapshotSink struct {
	replica *replica
	next    *state
	// generation is zero until the first job allocates it.
	generation mvcc.Generation
	// replaced are the replicas of merged-away regions whose keys the snapshot covers. Prepare stops them.
	replaced         []*replica
	releaseSafePoint func()
}

func newSnapshotSink(r *replica, p host.Progress, header []byte) (host.SnapshotSink, error) {
	next, err := decodeState(header)
	if err != nil {
		return nil, fmt.Errorf("reading a snapshot's header: %w", err)
	}
	if err := r.config.CheckRoomForSnapshot(next.subranges.Usage().Bytes); err != nil {
		return nil, err
	}
	next.serial = r.serial
	next.applied = p.Position
	s := &snapshotSink{replica: r, next: next}
	if _, ok := s.findReplaced(); !ok {
		return nil, errors.New("another replica here still holds some of the snapshot's keys")
	}
	// Chunks bring each key's newest version first. That is safe only while the store can purge none of the key's tombstones.
	s.releaseSafePoint = r.config.FlushTracker.Hold(next.subranges.SafePoint())
	return s, nil
}

// findReplaced returns the other replicas that hold some of the snapshot's keys.
// ok is false unless the journal knows all of them to be merged away, and none is
// busy. Any other replica must first catch up or be removed, because its data may
// be the last copy of a live region.
func (s *snapshotSink) findReplaced() (replaced []*replica, ok bool) {
	for _, other := range s.replica.registry.owners.Within(s.next.Span) {
		switch {
		case other == nil || other == s.replica || slices.Contains(replaced, other):
		case other.mergedAway && !other.busy:
			replaced = append(replaced, other)
		default:
			return nil, false
		}
	}
	return replaced, true
}

func (s *snapshotSink) allocateGeneration() (err error) {
	if s.generation == 0 {
		s.generation, err = s.replica.config.Data.Store().NewGeneration()
	}
	return err
}

func (s *snapshotSink) Write(chunk []byte) error {
	config := s.replica.config
	if err := config.CheckRoomForSnapshot(0); err != nil {
		return err
	}
	if err := s.allocateGeneration(); err != nil {
		return err
	}
	versions := mvcc.NewBatch(0)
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
	return config.Data.Store().Write(versions)
}

// Prepare makes the replica the owner of the snapshot's span, so that two snapshots cannot both be installed over a key.
func (s *snapshotSink) Prepare(ready func(bool)) {
	r := s.replica
	replaced, ok := s.findReplaced()
	if !ok || r.busy {
		ready(false)
		return
	}
	r.busy = true
	s.replaced = replaced
	for _, other := range replaced {
		other.stop()
	}
	r.registry.owners.Set(s.next.Span, r)
	r.config.Logger.Debug("staged a region snapshot", "region", r.id)
	r.config.Trace.Emit(trace.Event{Kind: trace.SnapshotStaged, Region: uint64(r.id)})
	ready(true)
}

// Commit stores the new state and removes the replaced replicas in one write, and flushes it.
func (s *snapshotSink) Commit() error {
	if err := s.allocateGeneration(); err != nil {
		return err
	}
	for _, subrange := range s.next.subranges {
		subrange.Generation = s.generation
	}
	records := []mvcc.Record{s.next.record()}
	for _, other := range s.replaced {
		records = append(records, removalRecords(other.id, mergedTombstone)...)
	}
	store := s.replica.config.Data.Store()
	if _, err := store.SetRecords(records...); err != nil {
		return err
	}
	return store.Flush()
}

// Install shows readers the new data, and frees the old.
func (s *snapshotSink) Install() {
	r := s.replica
	config, g, old := r.config, r.registry, r.state
	s.next.subranges.ResetCaches(config.Data.Store())
	for _, other := range s.replaced {
		g.remove(other, mergedTombstone)
		g.release(other, mergedTombstone)
	}
	r.busy = false
	g.publish(r, s.next)
	r.markDurable(s.next.applied.Index, s.releaseSafePoint)
	// The old data is erased only now, when a read of it would fail its validation.
	g.erase(old)
	for _, other := range s.replaced {
		g.erase(other.state)
		config.Logger.Debug("a snapshot swallowed a replica", "region", other.id, "by", r.id)
		config.Trace.Emit(trace.Event{Kind: trace.SnapshotReplacedReplica, Region: uint64(other.id)})
	}
	config.Logger.Info("installed a region snapshot", "region", s.next.ID, "index", s.next.applied.Index)
	config.Trace.Emit(trace.Event{Kind: trace.SnapshotInstalled, Region: uint64(s.next.ID)})
}

func (s *snapshotSink) Abort() {
	s.releaseSafePoint()
	if s.generation != 0 {
		s.replica.config.FlushTracker.Erase(mvcc.StoredSpan{Generation: s.generation}, true)
	}
}
