package sequencer

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// guarded is a put that needs the key to have a version.
func guarded(key, value string, version int64) *pb.TxnRequest {
	txn := put(key, value, 0)
	txn.Compare = []*pb.Compare{{Key: []byte(key), Target: pb.Compare_VERSION, TargetUnion: &pb.Compare_Version{Version: version}}}
	return txn
}

// committedKey commits all that is decided, and returns a key with its value.
func (p *pipeline) committedKey(key string) mvcc.KeyValue {
	p.commit()
	kv, _, err := p.keys().Get([]byte(key), p.view.Revision, mvcc.WithValues)
	check(p.t, err)
	return kv
}

func TestAWriteToARecentKeyReadsNothing(t *testing.T) {
	p := newPipeline(t).start(journal.NewState())
	p.send(put("k", "first", 0))
	p.commit()
	expect.Equal(t, "reads for the first write", p.reads, 1)
	for _, body := range []proto.Message{guarded("k", "second", 1), remove("k", ""), guarded("k", "third", 0)} {
		p.expectOutcome("a later write", p.send(body), "ok")
		p.commit()
	}
	expect.Equal(t, "reads after three more", p.reads, 1)

	p.send(mvcc.PutTxn(&pb.PutRequest{Key: []byte("k"), IgnoreValue: true}))
	expect.Equal(t, "reads after a write that needs the value", p.reads, 2)
	kv := p.committedKey("k")
	expect.Equal(t, "the value", string(expect.Must(kv.Value.Bytes())), "third")
	expect.Equal(t, "the version", kv.Version, 2)
}

func anyWrite(r *rand.Rand) proto.Message {
	key, value, id := fmt.Sprint(r.IntN(6)), strings.Repeat("v", r.IntN(3)), r.Int64N(3)
	ofValue := put(key, "matched", 0)
	ofValue.Compare = []*pb.Compare{{Key: []byte(key), Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte(value)}}}
	bodies := []proto.Message{
		put(key, value, id), put(key, value, id), guarded(key, value, r.Int64N(3)), ofValue,
		mvcc.PutTxn(&pb.PutRequest{Key: []byte(key), IgnoreValue: true}), mvcc.PutTxn(&pb.PutRequest{Key: []byte(key), IgnoreLease: true}),
		remove(key, ""), remove(key, "4"), &pb.LeaseGrantRequest{ID: 1 + r.Int64N(2)}, &pb.LeaseRevokeRequest{ID: id},
	}
	return bodies[r.IntN(len(bodies))]
}

func TestRecallChangesNoRecord(t *testing.T) {
	for seed := range uint64(10) {
		run := func(recalls bool) *pipeline {
			r, p := rand.New(rand.NewPCG(seed, 0)), newPipeline(t).start(journal.NewState())
			if !recalls {
				p.fetcher.recall = func(*task) bool { return false }
			}
			for range 300 {
				// A write that is parked is overtaken by a revocation, which may delete its key.
				p.tailIsFull = r.IntN(10) == 0
				if p.send(anyWrite(r)); p.tailIsFull {
					p.send(&pb.LeaseRevokeRequest{ID: 1})
					p.tailIsFull = false
					p.settle()
				}
				if r.IntN(3) == 0 {
					p.commit()
				}
			}
			p.commit()
			return p
		}
		with, without := run(true), run(false)
		expect.Equal(t, "the logs are the same", bytes.Equal(with.log, without.log), true)
		expect.Equal(t, "a third of the reads were spared", with.reads < without.reads*2/3, true)
	}
}

func TestARecalledKeyIsAsALargeRevocationLeftIt(t *testing.T) {
	committed := journal.NewState()
	committed.Leases.Renew(1, 60)
	for i := range maxKeysPerStep {
		committed.Leases.Attach(lease.Key{Lease: 1, Key: fmt.Append(nil, i), Size: 9})
	}
	p := newPipeline(t).start(committed)
	for _, key := range []string{"before", "during", "after"} {
		p.send(put(key, "old", 1))
	}
	p.commit()
	// The first is recalled before the revocation is decided, and the second arrives while a job decides that.
	p.Receive(p.request(&pb.LeaseRevokeRequest{ID: 1}))
	p.Receive(p.request(put("before", "new", 0)))
	expect.Equal(t, "a job took the decider", p.sim.RunUntil(time.Second, func() bool { return p.serial.inJob }), true)
	p.send(put("during", "new", 0))
	p.send(put("after", "new", 0))
	for _, key := range []string{"before", "during", "after"} {
		expect.Equal(t, "the version of "+key, p.committedKey(key).Version, 1)
	}
}

func TestAWriteToARecentKeyStillNeedsPermission(t *testing.T) {
	p := newPipeline(t).start(rigWithAnn(t).state)
	for _, c := range []struct{ user, want string }{{"root", "ok"}, {"ann", auth.ErrPermissionDenied.Error()}} {
		req := p.request(put("b", "", 0))
		req.Caller = holderOf(t, c.user)
		p.Receive(req)
		p.settle()
		p.expectOutcome("the write of "+c.user, req, c.want)
	}
	expect.Equal(t, "reads", p.reads, 1)
}
