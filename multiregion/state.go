package multiregion

import (
	"slices"

	"github.com/hmetcd/hmetcd/mvcc"
	"github.com/hmetcd/hmetcd/raftimpl"
	"github.com/hmetcd/hmetcd/raftimpl/host"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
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
}

// piece is a part of a region that lies in one generation and has one mark.
type piece struct {
	mvcc.Extent
	Mark
	usage   mvcc.Usage
	counter *mvcc.Counter // not stored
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

func (s *state) floor() mvcc.Revision {
	floor := s.pieces[0].Floor
	for _, p := range s.pieces {
		floor = min(floor, p.Floor)
	}
	return floor
}

func (s *state) record() mvcc.Record {
	var w wire.Writer
	s.encode(&w)
	return mvcc.Record{Name: mvcc.NumberedName(replicaPrefix, uint64(s.ID)), Value: w}
}

func (s *state) encode(w *wire.Writer) {
	s.Descriptor.encode(w)
	w.Uint(uint64(s.serial))
	s.applied.Encode(w)
	w.Count(len(s.pieces))
	for _, p := range s.pieces {
		p.Span.Encode(w)
		w.Uint(uint64(p.Generation))
		p.Mark.encode(w)
		p.usage.Encode(w)
	}
}

// decodeState returns a state whose pieces have no counters yet.
func decodeState(data []byte) (*state, error) {
	r := wire.NewReader(data)
	s := &state{Descriptor: decodeDescriptor(r), serial: raftimpl.Serial(r.Uint()), applied: raftimpl.DecodePosition(r)}
	for range r.Count() {
		extent := mvcc.Extent{Span: mvcc.DecodeSpan(r).Clone(), Generation: mvcc.Generation(r.Uint())}
		s.pieces = append(s.pieces, &piece{Extent: extent, Mark: decodeMark(r), usage: mvcc.DecodeUsage(r)})
	}
	if len(s.pieces) == 0 {
		r.Fail()
	}
	return s, r.Finish()
}

// resetCounters is for a state that is not shared yet.
func (s *state) resetCounters(store *mvcc.Store) {
	for _, p := range s.pieces {
		p.counter = store.NewCounter(p.Generation, p.Through)
	}
}
