package etcdserver

import (
	"context"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/watch"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Tally counts what a member has seen since it started, the log that it replayed included.
type Tally struct {
	Puts, PutBytes, Deletions    uint64
	LeasesRevoked, LeasesExpired uint64
	LeaderChanges                uint64
}

func (t *Tally) note(rec *journal.Record) {
	for i := range rec.Writes {
		if w := &rec.Writes[i]; w.Deleted() {
			t.Deletions++
		} else {
			t.Puts++
			t.PutBytes += uint64(w.Size())
		}
	}
	if _, ok := rec.Effect.(journal.Revoke); ok {
		t.LeasesRevoked++
		if rec.Request == (journal.RequestID{}) {
			t.LeasesExpired++
		}
	}
}

func (t *Tally) noteLeader(old, now raftimpl.NodeID) {
	if now != 0 && now != old {
		t.LeaderChanges++
	}
}

// Stats is a member's measurements. Taking them needs no other node.
type Stats struct {
	Tally
	View      *journal.View
	Committed raftimpl.Index
	// WritesFailed were refused for want of room in the queue, or not seen to be decided.
	WritesWaiting int
	WritesFailed  uint64

	Space   raftimpl.Space
	Regions multiregion.Totals
	Watches watch.Totals

	// Reads and Writes are this member's calls of Range, Put, DeleteRange and Txn.
	Reads, Writes Latencies

	WALBytes                              uint64
	WALSyncs, EngineWrites, EngineFlushes Latencies
	// Peers has, under zero, the calls that this member answered.
	Peers map[raftimpl.NodeID]Traffic
}

// Stats takes a turn on the loop.
func (m *Member) Stats(ctx context.Context) (*Stats, error) {
	s := &Stats{
		Watches:  m.access.watches.Totals(),
		WALBytes: m.meters.walBytes.Load(), WALSyncs: m.meters.walSyncs.read(),
		EngineWrites: m.meters.engineWrites.read(), EngineFlushes: m.meters.engineFlushes.read(),
		Reads: m.meters.reads.read(), Writes: m.meters.writes.read(),
		Peers: m.meters.peers.read(),
	}
	delete(s.Peers, m.env.Self)
	err := m.access.visit(ctx, func() {
		c := m.access.core
		s.Tally, s.View, s.Committed, s.Regions = c.tally, c.journal.View(), c.journal.Group().CommitIndex(), c.regions.Totals()
		s.Space = c.env.Host.Space(c.env.Self)
		s.WritesWaiting, s.WritesFailed = c.forwarder.Totals()
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}
