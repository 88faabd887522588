package cluster

import (
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/trace"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// channel.Format carries a node's word of the latest format that it can read. A build of format 1 sends none.

func TestTheFormatRisesOnlyOnceEveryNodeCanReadIt(t *testing.T) {
	s := newBareScript(t, 1, func(s *shape) { s.checkpointEntries, s.placement.Replicas = 10, 3 })
	upgraded := map[raftimpl.NodeID]bool{1: true, 2: true}
	s.tap = func(m message) bool { return m.channel == channel.Format && !upgraded[m.from] }
	expectFormat := func(want wire.Format) {
		t.Helper()
		s.pass(5 * time.Second)
		before := s.reached["value compressed"]
		s.write(mvcc.PutTxn(&pb.PutRequest{Key: simKey(0), Value: s.value(1000)}))
		s.expect(s.reached["value compressed"] > before == (want == wire.Format2), "format %d does not decide whether values are compressed", want)
		for _, n := range s.runningMembers() {
			got := n.parts.Journal.View().Format
			s.expect(got == want, "member %v has format %d, want %d", n.id, got, want)
		}
	}
	expectFormat(wire.Format1)

	var store raftimpl.NodeID
	s.succeed(s.order(func(d *placement.Driver, done func(error)) {
		d.AddStore("s1", []string{"http://s1"}, func(id raftimpl.NodeID, err error) {
			store = id
			done(err)
		})
	}))
	upgraded[3] = true
	expectFormat(wire.Format1)
	s.handOverJournal()
	expectFormat(wire.Format1)

	behind := s.bystander()
	upgraded[store] = true
	s.deafen(behind, 0)
	for range 30 {
		s.fill()
	}
	s.pass(flushWait)
	s.drop = nil
	s.awaitEvent(trace.JournalSnapshotInstalled, behind)
	expectFormat(wire.Format2)

	// With no word from any node, only the checkpoints can bring it back.
	clear(upgraded)
	s.cutAllPower()
	expectFormat(wire.Format2)
}
