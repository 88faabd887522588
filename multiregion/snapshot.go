package multiregion

import (
	"errors"
	"fmt"
	"io"

	"github.com/hmetcd/hmetcd/mvcc"
	"github.com/hmetcd/hmetcd/raftimpl/host"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

const chunkBytes = 1 << 20

// OpenSnapshot implements host.Machine. Versions never change, so the source
// needs only to keep them from being discarded.
func (r *replica) OpenSnapshot() host.SnapshotSource {
	s := r.state
	if r.reported != nil {
		s = r.reported
	}
	source := &snapshotSource{node: r.node, state: s, release: r.node.env.Keeper.Hold(s.floor())}
	for _, p := range s.pieces {
		source.exports = append(source.exports, r.node.env.Store.Export(p.Extent, p.Floor, p.Through))
	}
	return source
}

type snapshotSource struct {
	node    *Node
	state   *state
	exports []*mvcc.Export // those not finished
	release func()
}

func (s *snapshotSource) Header() []byte { return s.state.record().Value }
func (s *snapshotSource) Close()         { s.release() }

func (s *snapshotSource) Next() ([]byte, error) {
	var chunk wire.Writer
	for len(s.exports) > 0 && len(chunk) < chunkBytes {
		more, err := s.exports[0].Next(&chunk, chunkBytes)
		if err != nil {
			return nil, err
		}
		if !more {
			s.exports = s.exports[1:]
		}
	}
	if !s.node.stillHolds(s.state.pieces) {
		return nil, errors.New("the replica was replaced while its snapshot was being read")
	}
	if len(chunk) == 0 {
		return nil, io.EOF
	}
	return chunk, nil
}

// ReceiveSnapshot implements host.Machine.
func (r *replica) ReceiveSnapshot(p host.Progress, header []byte) (host.SnapshotSink, error) {
	next, err := decodeState(header)
	if err != nil {
		return nil, fmt.Errorf("reading a snapshot's header: %w", err)
	}
	next.serial, next.applied = r.state.serial, p.Position
	// Chunks bring each key's newest version first, which is safe only while
	// none of its tombstones can be purged.
	return &snapshotSink{replica: r, next: next, release: r.node.env.Keeper.Hold(next.floor())}, nil
}

type snapshotSink struct {
	replica    *replica
	next       *state
	generation mvcc.Generation // zero until the first job
	release    func()
}

func (s *snapshotSink) claimGeneration() (err error) {
	if s.generation == 0 {
		s.generation, err = s.replica.node.env.Store.NewGeneration()
	}
	return err
}

func (s *snapshotSink) Write(chunk []byte) error {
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

func (s *snapshotSink) Prepare(ready func(bool)) { ready(true) }

func (s *snapshotSink) Commit() error {
	if err := s.claimGeneration(); err != nil {
		return err
	}
	for _, p := range s.next.pieces {
		p.Generation = s.generation
	}
	store := s.replica.node.env.Store
	if _, err := store.SetRecords(s.next.record()); err != nil {
		return err
	}
	return store.Flush()
}

func (s *snapshotSink) Install() {
	r, env := s.replica, s.replica.node.env
	old := r.state
	s.next.resetCounters(env.Store)
	r.node.publish(old, s.next)
	r.state = s.next
	r.flushed(s.next.applied.Index, s.release)
	for _, p := range old.pieces {
		env.Keeper.Erase(p.Extent, false)
	}
	env.Logger.Info("installed a region snapshot", "region", s.next.ID, "index", s.next.applied.Index)
}

func (s *snapshotSink) Abort() {
	s.release()
	if s.generation != 0 {
		s.replica.node.env.Keeper.Erase(mvcc.Extent{Generation: s.generation}, true)
	}
}
