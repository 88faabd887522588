package cluster

import (
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/offline"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/sim/simengine"
)

// salvaged is a mvcc.Reader of what a forced member has copied.
type salvaged struct{ store *mvcc.Store }

func (r salvaged) Get(key []byte, at mvcc.Revision, detail mvcc.Detail) (mvcc.KeyValue, bool, error) {
	return r.store.Get(mvcc.FirstGeneration, key, at, detail)
}

func (r salvaged) Scan(span mvcc.Span, at mvcc.Revision, detail mvcc.Detail, visit func(mvcc.KeyValue) bool) error {
	return r.store.Scan(mvcc.StoredSpan{Span: span, Generation: mvcc.FirstGeneration}, at, detail, visit)
}

func (r salvaged) Count(span mvcc.Span, at mvcc.Revision) ([]mvcc.KeyCount, error) {
	tally := mvcc.KeyCount{Span: span, AsOf: at}
	err := r.Scan(span, at, mvcc.WithoutValues, func(mvcc.KeyValue) bool { tally.Keys++; return true })
	return []mvcc.KeyCount{tally}, err
}

func (n *simNode) salvage() *offline.Salvage {
	v := n.parts.Journal.View()
	return offline.NewSalvage(n.regions.Data, v.Ledger, v.Revision, v.SafePoint)
}

func (s *script) copyOf(keys *offline.Salvage) salvaged {
	s.t.Helper()
	s.expect(len(keys.Missing) == 0, "missing %s", keys.Missing)
	store, err := mvcc.OpenStore(simengine.New(1 << 30))
	if err == nil {
		err = keys.CopyTo(s.t.Context(), store)
	}
	s.expect(err == nil, "copying: %v", err)
	return salvaged{store}
}

// secede checks every revision that n would have on its own, and returns how far that is.
func (s *script) secede(n *simNode) multiregion.Watermark {
	s.t.Helper()
	keys := n.salvage()
	copied := s.copyOf(keys)
	self, _ := n.parts.Journal.View().Member(n.id)
	seed, err := journal.ForceNewCluster(n.parts.Journal, copied.store, self, keys.SafePoint)
	s.expect(err == nil, "seceding: %v", err)
	mark := seed.Watermark()
	for at := max(mark.SafePoint, mvcc.FirstRevision); at <= mark.Through; at++ {
		req := everything()
		req.Revision = int64(at)
		err := n.checkRange(mvcc.Snapshot{Reader: copied, Revision: mark.Through}, req)
		s.expect(err == nil, "at revision %d: %v", at, err)
	}
	return mark
}

func (s *script) compactAndDiscard(at mvcc.Revision) {
	s.leader().submit(&write{body: &pb.CompactionRequest{Revision: int64(at)}})
	s.pass(90 * time.Second)
}

func TestSalvageOfAMemberWhoseRegionLags(t *testing.T) {
	s := newScript(t, 1)
	n := s.bystander(s.right)
	s.deafen(n, s.right)
	s.cutLogs()
	s.expect(s.secede(n).Through == s.model.revision, "the tail did not make up for the replica")

	// A checkpoint leaves out what the other replicas have committed.
	for range 2 * s.checkpointEntries {
		s.put(0)
	}
	s.pass(flushWait)
	n.restart()
	s.pass(simElection)
	missing := n.salvage().Missing
	s.expect(slices.EqualFunc(missing, []mvcc.Span{{Start: simKey(boundary)}}, mvcc.Span.Equal), "missing %s", missing)
}

func TestSalvageOfAMemberWhoseJournalLags(t *testing.T) {
	s := newScript(t, 1)
	n := s.bystander()
	s.fill()
	s.fill()
	s.settle()
	known := s.model.revision
	s.deafen(n, 0)
	s.cutLogs()
	s.expect(s.secede(n).Through == known, "the revision is not the journal's")

	// A deposed leader's log gives the next revision to another change than the regions have.
	ledger := n.parts.Journal.View().Ledger.Clone()
	ledger.Tail.Add(&mvcc.Write{KeyValue: mvcc.KeyValue{Key: []byte("stray"), Created: known + 1, Modified: known + 1, Version: 1}})
	var next []string
	err := s.copyOf(offline.NewSalvage(n.regions.Data, ledger, known, 0)).Scan(mvcc.Span{}, known+1, mvcc.WithoutValues, func(kv mvcc.KeyValue) bool {
		if kv.Modified > known {
			next = append(next, string(kv.Key))
		}
		return true
	})
	s.expect(err == nil && len(next) == 1 && next[0] == "stray", "the next revision wrote %q (%v)", next, err)

	s.compactAndDiscard(known)
	mark := s.secede(n)
	s.expect(mark == multiregion.Watermark{Through: known, Compacted: known - 1, SafePoint: known - 1}, "after a compaction that it missed: %+v", mark)

	s.cutLogs()
	s.compactAndDiscard(s.model.revision)
	missing := n.salvage().Missing
	s.expect(slices.EqualFunc(missing, []mvcc.Span{{}}, mvcc.Span.Equal), "missing %s", missing)
}
