package sequencer

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/forwarder"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a decider with a member that sends to it, and a region and a change index that keep up.
type rig struct {
	*decider
	t        *testing.T
	now      time.Time
	sequence journal.Sequence
	region   *mvcc.Tail
	garbage  []int64 // by revision
}

func newRig(t *testing.T) *rig {
	r := rand.New(rand.NewPCG(1, 0))
	state := journal.NewState()
	state.Members = []journal.Member{{ID: 1}}
	d := &decider{state: state, recent: mvcc.NewTail(), rand: r, minTTL: 2}
	return &rig{decider: d, t: t, now: time.Unix(1e9, 0), region: mvcc.NewTail(), garbage: []int64{0, 0}}
}

func (g *rig) keys() mvcc.Reader { return &mvcc.Overlay{Tail: g.region, Base: &mvcc.Fetched{}} }

// fetch makes a task as the fetcher would now.
func (g *rig) fetch(body proto.Message) *task {
	g.sequence++
	id := journal.RequestID{Sender: journal.Sender{Member: 1, Boot: 1}, Sequence: g.sequence}
	t := &task{Request: forwarder.Request{ID: id, OldestPending: 1, Body: body}}
	t.readAt = g.state.Revision
	switch body := body.(type) {
	case *pb.TxnRequest:
		check(g.t, t.read(&journal.View{Summary: g.state.Summary}, g.keys(), byScan, maxChange))
	case *pb.LeaseRevokeRequest:
		t.lease = mvcc.LeaseID(body.ID)
	case *pb.CompactionRequest:
		t.freed = g.garbage[max(0, min(mvcc.Revision(body.Revision), t.readAt))]
	}
	return t
}

// run decides a task, and reports whether that made a record.
func (g *rig) run(t *task) bool {
	var entry wire.Writer
	before := g.state.Revision
	g.decide(t, g.now, &entry)
	if g.state.Revision > before {
		garbage := g.garbage[before]
		for w := range g.recent.Writes(mvcc.Span{}) {
			if w.Modified > before {
				g.region.Add(w)
				garbage += w.Garbage()
			}
		}
		g.garbage = append(g.garbage, garbage)
	}
	return len(entry) > 0
}

// finish decides a request, which must end with the given error or none.
func (g *rig) finish(t *task, want error) journal.Outcome {
	g.t.Helper()
	before, logged := g.state.Revision, g.run(t)
	o, decided := g.state.Dedup.Outcome(t.ID)
	if !logged || !decided || !errors.Is(o.Err, want) {
		g.t.Fatalf("%v: logged %v with the outcome %+v, want the error %v", t.Body, logged, o, want)
	}
	if want != nil {
		expect.Equal(g.t, "the revision after a refusal", g.state.Revision, before)
	}
	return o
}

func (g *rig) do(body proto.Message, want error) journal.Outcome {
	g.t.Helper()
	return g.finish(g.fetch(body), want)
}

// version is zero for a key that does not exist.
func (g *rig) version(key string) int64 {
	kv, _, err := g.keys().Get([]byte(key), g.state.Revision, mvcc.WithoutValues)
	check(g.t, err)
	return kv.Version
}

func put(key, value string, lease int64) *pb.TxnRequest {
	return mvcc.PutTxn(&pb.PutRequest{Key: []byte(key), Value: []byte(value), Lease: lease})
}

func remove(key, end string) *pb.TxnRequest {
	return mvcc.DeleteTxn(&pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)})
}
