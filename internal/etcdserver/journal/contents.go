package journal

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const chunkBytes = 1 << 20

// image is the journal after some entry, but for the change index. It is what
// a checkpoint and a snapshot hold.
type contents struct {
	applied raftimpl.Position
	state   *State
	ledger  *multiregion.Ledger
}

func newContents(founders []Member) contents {
	img := contents{applied: multiregion.Origin, state: NewState()}
	var nodes []raftimpl.NodeID
	for _, m := range founders {
		m.apply(img.state)
	}
	for _, m := range img.state.Members {
		nodes = append(nodes, m.ID)
	}
	img.ledger = multiregion.NewLedger(nodes)
	return img
}

func (img contents) clone() contents {
	return contents{img.applied, img.state.Clone(), img.ledger.Clone()}
}

// An encoded image is a series of parts, none of which spans two chunks. The values are stored.
const (
	partSummary byte = iota
	partEffect
	partLeaseKey
	partOutcome
	partRetry
	partLedger
	// partIndexPage takes the rest of its chunk. Only snapshots have it.
	partIndexPage
)

// encode may run in a job, on a clone.
func (img contents) encode() (chunks [][]byte) {
	var w wire.Writer
	part := func(kind byte) *wire.Writer {
		if len(w) >= chunkBytes {
			chunks, w = append(chunks, w), make(wire.Writer, 0, chunkBytes+chunkBytes/16)
		}
		w.Byte(kind)
		return &w
	}

	s := img.state
	img.applied.Encode(part(partSummary))
	for _, n := range []int64{int64(s.Revision), s.written, s.garbage} {
		w.Int(n)
	}
	if s.Format > wire.Format1 {
		Upgrade{s.Format}.encode(part(partEffect))
	}
	for _, e := range []Effect{Compact{s.Compacted, s.freed, s.dropPrevKV}, AdvanceSafePoint{s.SafePoint}, ChangeAuth{s.Auth.Whole()}} {
		e.encode(part(partEffect))
	}
	for _, e := range s.Retries.forgotten {
		e.encode(part(partEffect))
	}
	for _, m := range s.Members {
		m.encode(part(partEffect))
	}
	for _, id := range s.Removed {
		RemoveMember{id}.encode(part(partEffect))
	}
	for _, a := range s.Alarms {
		if s.IsShortage(a) {
			RaiseShortage{a.Member}.encode(part(partEffect))
		} else {
			SetAlarm{a, true}.encode(part(partEffect))
		}
	}
	for l := range s.Leases.All() {
		Renew{l.ID, l.TTL}.encode(part(partEffect))
		for k := range s.Leases.Keys(l.ID) {
			part(partLeaseKey).Int(int64(k.Lease))
			w.Bytes(k.Key)
			w.Int(k.Size)
		}
	}
	// A session always has an outcome: that of its last record.
	for _, member := range slices.Sorted(maps.Keys(s.Dedup.sessions)) {
		session := s.Dedup.sessions[member]
		for _, n := range slices.Sorted(maps.Keys(session.outcomes)) {
			RequestID{Sender{member, session.boot}, n}.Encode(part(partOutcome))
			w.Uint(uint64(session.oldestPending))
			new(session.outcomes[n]).encode(&w)
		}
	}
	for r := range s.Retries.known.Scan {
		r.Encode(part(partRetry))
		r.outcome.encode(&w)
	}
	img.ledger.Encode(func() *wire.Writer { return part(partLedger) })
	return append(chunks, w)
}

func sizeOf(chunks [][]byte) (size int) {
	for _, chunk := range chunks {
		size += len(chunk)
	}
	return size
}

// decode adds a chunk to an image that began with no founders, and keeps the chunk.
func (img *contents) decode(chunk []byte) error {
	s, r := img.state, wire.NewReader(chunk)
	for r.More() {
		switch r.Byte() {
		case partSummary:
			img.applied = raftimpl.DecodePosition(r)
			s.Revision, s.written, s.garbage = mvcc.DecodeRevision(r), r.Int(), r.Int()
		case partEffect:
			if e := decodeEffect(r); e != nil {
				e.apply(s)
			}
		case partLeaseKey:
			s.Leases.Attach(lease.Key{Lease: mvcc.LeaseID(r.Int()), Key: r.Bytes(), Size: r.Int()})
		case partOutcome:
			s.Dedup.add(DecodeRequestID(r), Sequence(r.Uint()), decodeOutcome(r))
		case partRetry:
			s.Retries.known.Set(&retried{*DecodeRetry(r), decodeOutcome(r)})
		case partLedger:
			img.ledger.DecodePart(r)
		default:
			r.Fail()
		}
	}
	if err := r.Finish(); err != nil {
		return fmt.Errorf("reading the journal's state: %w", err)
	}
	return nil
}
