package replica

import (
	"errors"
	"io"
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/trace"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// minConvertedBytesPerKey spares the subranges that have small values and short histories. Those would be stored much as they are.
const minConvertedBytesPerKey = 512

// ConvertOne starts to convert one replica whose versions format 1 stored, unless one is being
// converted or none is idle. The cluster must have recorded format 2, and the disk must have room
// for the replica a second time. It reports whether any replica is still to be converted.
//
// The replica takes a snapshot of itself, with its values compressed, into a fresh generation. It
// goes on serving reads, and applies no entry meanwhile. A crash leaves the old copy or the new one.
func (s *Set) ConvertOne() (more bool) {
	store := s.config.Data.Store()
	isOld := func(subrange *local.Subrange) bool {
		return store.IsFormat1(subrange.Generation) && subrange.Usage.Bytes > minConvertedBytesPerKey*subrange.Usage.Keys
	}
	var idle *replica
	for _, r := range s.registry.owners.Within(mvcc.Span{}) {
		if r == nil || r.state == nil || !slices.ContainsFunc(r.state.subranges, isOld) {
			continue
		}
		if more = true; r.converting {
			return true
		}
		if idle == nil && !r.busy && len(r.queue) == 0 && r.state.merge == 0 {
			idle = r
		}
	}
	if idle != nil && store.Damage() == nil {
		convert(idle)
	}
	return more
}

func convert(r *replica) {
	r.busy, r.converting = true, true
	store, old, source := r.config.Data.Store(), r.state, newSnapshotSource(r)
	next := old.after(old.applied)
	var generation mvcc.Generation
	var ticket engine.Ticket
	var readErr error
	r.config.FlushTracker.Run("converting a replica from format 1", func() (err error) {
		if generation, err = store.NewGeneration(); err != nil {
			return err
		}
		for {
			var chunk []byte
			if chunk, readErr = source.Next(); readErr != nil {
				break
			}
			if err := writeCompressed(store, generation, chunk); err != nil {
				return err
			}
		}
		if !errors.Is(readErr, io.EOF) {
			return nil
		}
		for i, subrange := range next.subranges {
			next.subranges[i] = new(*subrange)
			next.subranges[i].Generation = generation
		}
		next.subranges.ResetCaches(store)
		ticket, err = store.SetRecords(next.record())
		return err
	}, func() {
		r.busy, r.converting = false, false
		if errors.Is(readErr, io.EOF) {
			r.publishStored(transition{next: next, event: trace.ReplicaConverted, flushed: func() { r.registry.erase(old) }}, ticket)
		} else {
			r.config.Logger.Warn("could not convert a replica from format 1", "region", r.id, "cause", readErr)
			r.config.FlushTracker.Erase(mvcc.StoredSpan{Generation: generation}, true)
		}
		source.Close()
		if len(r.queue) > 0 {
			r.applyNext()
		}
	})
}

func writeCompressed(store *mvcc.Store, g mvcc.Generation, chunk []byte) error {
	versions := mvcc.NewBatch(0)
	r := wire.NewReader(chunk)
	for r.More() {
		kv := mvcc.DecodeKeyValue(r)
		kv.Value = kv.Value.Compressed()
		versions.Add(g, &kv)
	}
	if err := r.Finish(); err != nil {
		return err
	}
	return store.Write(versions)
}
