package replica

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/local"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// statePrefix starts the names of the store's records that hold a state.
const statePrefix = "r"

// state is a replica after some entry of its log. It never changes once it is
// shared, so jobs use it without a lock.
type state struct {
	*multiregion.Descriptor
	serial    raftimpl.Serial
	applied   raftimpl.Position
	subranges local.Subranges
	// merge is the merge that the region takes part in, or zero. Until an entry of
	// its own log ends that merge, the region does not split, change its replicas
	// or join another merge.
	merge multiregion.MergeID
	// frozen says that the region is that merge's source, and so takes no batches
	// either. Its Epoch and Since are then those of the PrepareMerge entry.
	frozen bool
}

// initialState is that of a founder's replica, before the first entry of its region's log.
func initialState(region *multiregion.Descriptor, data *local.Subrange) *state {
	return &state{Descriptor: region, serial: 1, applied: multiregion.Origin, subranges: local.Subranges{data}}
}

// InitialRecord returns the record from which Open starts a founder's replica of
// a new cluster's region, whose data is in the store already.
func InitialRecord(region *multiregion.Descriptor, data *local.Subrange) mvcc.Record {
	return initialState(region, data).record()
}

func (s *state) progress() host.Progress {
	return host.Progress{Position: s.applied, Members: s.Members}
}

// after returns a copy for the entry at p to change. The copy still shares the descriptor and each subrange.
func (s *state) after(p raftimpl.Position) *state {
	next := *s
	next.applied = p
	next.subranges = slices.Clone(s.subranges)
	return &next
}

// nextEpoch is like after, but the copy has a descriptor of its own, which begins at p. The caller raises its epoch.
func (s *state) nextEpoch(p raftimpl.Position) *state {
	next := s.after(p)
	next.Descriptor = new(*s.Descriptor)
	next.Since = p
	return next
}

func stateRecordName(id multiregion.RegionID) string {
	return mvcc.NumberedName(statePrefix, uint64(id))
}

// record returns the state as it is stored. Its value is also the header of a snapshot.
func (s *state) record() mvcc.Record {
	var w wire.Writer
	s.Encode(&w) // the descriptor
	w.Uint(uint64(s.serial))
	s.applied.Encode(&w)
	w.Uint(uint64(s.merge))
	w.Bool(s.frozen)
	w.Count(len(s.subranges))
	for _, subrange := range s.subranges {
		subrange.Span.Encode(&w)
		w.Uint(uint64(subrange.Generation))
		subrange.Encode(&w) // the watermark
		subrange.Usage.Encode(&w)
	}
	return mvcc.Record{Name: stateRecordName(s.ID), Value: w}
}

// decodeState reads the value of a state's record. The subranges have no caches yet.
func decodeState(data []byte) (*state, error) {
	r := wire.NewReader(data)
	s := &state{
		Descriptor: multiregion.DecodeDescriptor(r),
		serial:     raftimpl.Serial(r.Uint()),
		applied:    raftimpl.DecodePosition(r),
		merge:      multiregion.MergeID(r.Uint()),
		frozen:     r.Bool(),
	}
	for range r.Count() {
		s.subranges = append(s.subranges, &local.Subrange{
			StoredSpan: mvcc.StoredSpan{Span: mvcc.DecodeSpan(r).Clone(), Generation: mvcc.Generation(r.Uint())},
			Watermark:  multiregion.DecodeWatermark(r),
			Usage:      mvcc.DecodeUsage(r),
		})
	}
	if len(s.subranges) == 0 {
		r.Fail()
	}
	return s, r.Finish()
}
