package journal

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/ledger"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// chunkBytes is the size at which a chunk of encoded contents is full.
const chunkBytes = 1 << 20

// contents is all that the journal holds after some entry, except the change index. A
// checkpoint file stores it, and a snapshot sends it.
type contents struct {
	applied raftimpl.Position
	state   *State
	ledger  *ledger.Ledger
}

// newContents returns the contents of a new cluster, before its first entry.
func newContents(founders []Member) contents {
	c := contents{applied: multiregion.Origin, state: NewState()}
	var nodes []raftimpl.NodeID
	for _, m := range founders {
		m.apply(c.state)
	}
	for _, m := range c.state.Members {
		nodes = append(nodes, m.ID)
	}
	c.ledger = ledger.New(nodes)
	return c
}

func (c contents) clone() contents {
	return contents{c.applied, c.state.Clone(), c.ledger.Clone()}
}

// Encoded contents are a series of parts, each of which starts with its kind and lies
// within one chunk. The values are stored.
const (
	partSummary byte = iota
	partEffect
	partLeaseKey
	partOutcome
	partRetry
	partLedger
	// partIndexPage is a page of the change index, and takes up a whole chunk. Only
	// snapshots have it.
	partIndexPage
)

// encode returns the contents as chunks. It may run in a job, on a clone.
func (c contents) encode() (chunks [][]byte) {
	var w wire.Writer
	// part starts a part, in a new chunk if this one is full. It always returns &w.
	part := func(kind byte) *wire.Writer {
		if len(w) >= chunkBytes {
			chunks = append(chunks, w)
			w = make(wire.Writer, 0, chunkBytes+chunkBytes/16)
		}
		w.Byte(kind)
		return &w
	}

	s := c.state
	c.applied.Encode(part(partSummary))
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
	// A session needs no part of its own, because it always has at least one outcome.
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
	c.ledger.Encode(func() *wire.Writer { return part(partLedger) })
	return append(chunks, w)
}

func sizeOf(chunks [][]byte) (size int) {
	for _, chunk := range chunks {
		size += len(chunk)
	}
	return size
}

// decode adds the next chunk to contents that began as newContents(nil). The contents
// may point into the chunk afterwards, so it must not change.
func (c *contents) decode(chunk []byte) error {
	s, r := c.state, wire.NewReader(chunk)
	for r.More() {
		switch r.Byte() {
		case partSummary:
			c.applied = raftimpl.DecodePosition(r)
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
			s.Retries.known.Set(&retryOutcome{*DecodeRetry(r), decodeOutcome(r)})
		case partLedger:
			c.ledger.DecodePart(r)
		default:
			r.Fail()
		}
	}
	if err := r.Finish(); err != nil {
		return fmt.Errorf("reading the journal's state: %w", err)
	}
	return nil
}
