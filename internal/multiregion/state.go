package multiregion

import (
	"slices"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// replicaPrefix starts the names of the store's records that hold a state.
const replicaPrefix = "r"

// state is a replica after some entry of its log. It never changes once
// shared, so jobs and readers use it without a lock.
type state struct {
	*Descriptor
	serial  raftimpl.Serial
	applied raftimpl.Position
	pieces  []*piece // tile the span
	// merge is the one that the region takes part in, or zero. Until its own
	// log ends that, it does not split, change replicas or join another.
	merge mergeID
	// frozen says that the region is that merge's source, and so takes no
	// writes either. The epoch, and Since, are then those of its prepareMerge.
	frozen bool
}

// piece is a part of a region that lies in one generation and has one watermark.
type piece struct {
	mvcc.StoredSpan
	Watermark
	usage mvcc.Usage
	// These two are caches, and are not stored.
	counter *mvcc.Counter
	garbage garbageList
}

// resetCaches is for a piece that is new, or whose span has changed.
func (p *piece) resetCaches(store *mvcc.Store) {
	p.counter, p.garbage = store.NewCounter(p.Generation, p.Through), garbageList{}
}

func (s *state) progress() host.Progress {
	return host.Progress{Position: s.applied, Members: s.Members}
}

// after returns a copy to change, for the entry at p.
func (s *state) after(p raftimpl.Position) *state {
	next := *s
	next.applied, next.pieces = p, slices.Clone(s.pieces)
	return &next
}

// nextEpoch returns a copy to change, with a descriptor of its own that begins at p.
func (s *state) nextEpoch(p raftimpl.Position) *state {
	next := s.after(p)
	next.Descriptor = new(*s.Descriptor)
	next.Since = p
	return next
}

func (s *state) usage() (total mvcc.Usage) {
	for _, p := range s.pieces {
		total.Add(p.usage)
	}
	return total
}

// joinPieces makes one of neighbours that have come to be alike. The state must not be shared yet.
func (s *state) joinPieces(store *mvcc.Store) {
	joined := s.pieces[:1]
	for _, p := range s.pieces[1:] {
		last := *joined[len(joined)-1]
		if last.Generation != p.Generation || last.Watermark != p.Watermark {
			joined = append(joined, p)
			continue
		}
		last.Span.End = p.Span.End
		last.resetCaches(store)
		last.usage.Add(p.usage)
		joined[len(joined)-1] = &last
	}
	s.pieces = slices.Clone(joined)
}

func (s *state) safePoint() mvcc.Revision {
	safePoint := s.pieces[0].SafePoint
	for _, p := range s.pieces {
		safePoint = min(safePoint, p.SafePoint)
	}
	return safePoint
}

func (id RegionID) recordName() string { return mvcc.NumberedName(replicaPrefix, uint64(id)) }

func (s *state) record() mvcc.Record {
	var w wire.Writer
	s.encode(&w)
	return mvcc.Record{Name: s.ID.recordName(), Value: w}
}

func (s *state) encode(w *wire.Writer) {
	s.Descriptor.encode(w)
	w.Uint(uint64(s.serial))
	s.applied.Encode(w)
	w.Uint(uint64(s.merge))
	w.Bool(s.frozen)
	w.Count(len(s.pieces))
	for _, p := range s.pieces {
		p.Span.Encode(w)
		w.Uint(uint64(p.Generation))
		p.encode(w)
		p.usage.Encode(w)
	}
}

// decodeState returns a state whose pieces have no caches yet.
func decodeState(data []byte) (*state, error) {
	r := wire.NewReader(data)
	s := &state{Descriptor: decodeDescriptor(r), serial: raftimpl.Serial(r.Uint()), applied: raftimpl.DecodePosition(r)}
	s.merge, s.frozen = mergeID(r.Uint()), r.Bool()
	for range r.Count() {
		extent := mvcc.StoredSpan{Span: mvcc.DecodeSpan(r).Clone(), Generation: mvcc.Generation(r.Uint())}
		s.pieces = append(s.pieces, &piece{StoredSpan: extent, Watermark: decodeWatermark(r), usage: mvcc.DecodeUsage(r)})
	}
	if len(s.pieces) == 0 {
		r.Fail()
	}
	return s, r.Finish()
}

// resetCaches is for a state that is not shared yet.
func (s *state) resetCaches(store *mvcc.Store) {
	for _, p := range s.pieces {
		p.resetCaches(store)
	}
}
