package sequencer

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func TestAMembersResendIsDecidedOnce(t *testing.T) {
	g := newRig(t)
	first, abandoned, last := g.fetch(put("k", "", 0)), g.fetch(put("k", "", 0)), g.fetch(put("k", "", 0))
	g.finish(first, nil)
	expect.Equal(t, "a resend is logged", g.run(first), false)
	last.OldestPending = last.ID.Sequence
	g.finish(last, nil)
	expect.Equal(t, "a resend from below OldestPending is logged", g.run(first), false)
	expect.Equal(t, "a request that its sender gave up is logged", g.run(abandoned), false)

	late, rebooted := g.fetch(put("k", "", 0)), g.fetch(put("k", "", 0))
	rebooted.ID.Boot, rebooted.ID.Sequence = 2, 1
	g.finish(rebooted, nil)
	expect.Equal(t, "a request of an earlier boot is logged", g.run(late), false)
	expect.Equal(t, "puts", g.version("k"), 3)
}

func TestAnApplicationsRetryGetsTheFirstOutcomeFromAnyMember(t *testing.T) {
	g := newRig(t)
	start := g.now
	retry := func(id, digest byte, age time.Duration, body proto.Message) *task {
		task := g.fetch(body)
		task.ID.Member += 1 << (g.sequence % 3)
		task.Retry = &journal.Retry{Created: start.Add(-age).UnixMilli(), ID: journal.Hash{id}, Digest: journal.Hash{digest}}
		return task
	}
	first := g.finish(retry(1, 1, 0, put("k", "", 0)), nil)
	g.finish(retry(2, 1, 0, put("k", "", 5)), mvcc.ErrLeaseNotFound)
	g.do(&pb.LeaseGrantRequest{ID: 5}, nil)

	again := retry(1, 1, 0, put("k", "", 0))
	again.refusal = journal.ErrTooManyRequests
	expect.Equal(t, "the outcome of a repeat", fmt.Sprint(g.finish(again, nil)), fmt.Sprint(first))
	g.finish(retry(2, 1, 0, put("k", "", 5)), mvcc.ErrLeaseNotFound)
	g.finish(retry(1, 2, 0, put("k", "other", 0)), journal.ErrRetryDiffers)
	g.finish(retry(1, 1, 0, put("k", "", 0)), nil)
	g.finish(retry(3, 1, journal.DedupWindow+time.Millisecond, put("k", "", 0)), journal.ErrRetryTooOld)
	g.finish(retry(3, 1, -journal.DedupWindow-time.Millisecond, put("k", "", 0)), journal.ErrRetryFromFuture)
	expect.Equal(t, "puts", g.version("k"), 1)

	crowded := retry(4, 1, 0, put("k", "", 0))
	crowded.refusal = journal.ErrTooManyRequests
	g.finish(crowded, journal.ErrTooManyRequests)
	g.finish(retry(4, 1, 0, put("k", "", 0)), nil)

	// A forgotten ID is refused even though it is young by the clock, which may be behind on a new leader.
	g.run(&task{own: Always(journal.ForgetRetries{Until: start.UnixMilli() + 1})})
	g.finish(retry(1, 1, 0, put("k", "", 0)), journal.ErrRetryTooOld)
	expect.Equal(t, "puts", g.version("k"), 2)
}

func alarm(action pb.AlarmRequest_AlarmAction, kind pb.AlarmType) *pb.AlarmRequest {
	return &pb.AlarmRequest{Action: action, MemberID: 1, Alarm: kind}
}

func TestTheQuotaRaisesAnAlarmThatStopsOnlyWhatAdds(t *testing.T) {
	g := newRig(t)
	g.quota = 20
	g.do(&pb.LeaseGrantRequest{ID: 1}, nil)
	g.do(put("a", "123456789", 1), nil)
	g.do(put("b", "123456789", 0), nil)
	expect.Equal(t, "alarmed at the quota", g.state.Alarmed(pb.AlarmType_NOSPACE), false)
	g.do(put("c", "", 0), journal.ErrNoSpace)
	expect.Equal(t, "alarms", fmt.Sprint(g.state.Alarms), fmt.Sprint([]journal.Alarm{{Member: 1, Type: pb.AlarmType_NOSPACE}}))

	g.do(&pb.LeaseKeepAliveRequest{ID: 1}, nil)
	g.do(&pb.LeaseRevokeRequest{ID: 1}, nil)
	g.do(remove("b", ""), nil)
	g.do(&pb.CompactionRequest{Revision: int64(g.state.Revision)}, nil)
	expect.Equal(t, "size", g.state.Size(), 0)

	untaken := &pb.TxnRequest{Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestTxn{RequestTxn: put("c", "", 0)}}}}
	g.do(untaken, journal.ErrNoSpace)
	g.do(&pb.LeaseGrantRequest{}, journal.ErrNoSpace)
	disarm := alarm(pb.AlarmRequest_DEACTIVATE, pb.AlarmType_NOSPACE)
	expect.Equal(t, "cleared", g.do(disarm, nil).Changed, true)
	expect.Equal(t, "cleared twice", g.do(disarm, nil).Changed, false)
	g.do(put("c", "", 0), nil)
}

func TestACorruptionAlarmStopsChangesButKeepsLeasesAlive(t *testing.T) {
	g := newRig(t)
	g.do(&pb.LeaseGrantRequest{ID: 1, TTL: 9}, nil)
	g.do(alarm(pb.AlarmRequest_ACTIVATE, pb.AlarmType_CORRUPT), nil)
	for _, body := range []proto.Message{
		put("k", "", 0), remove("k", ""), &pb.CompactionRequest{Revision: 1}, &pb.LeaseGrantRequest{}, &pb.LeaseRevokeRequest{ID: 1},
	} {
		g.do(body, journal.ErrCorrupt)
	}
	expect.Equal(t, "the TTL of a renewal", g.do(&pb.LeaseKeepAliveRequest{ID: 1}, nil).TTL, 9)
	g.do(alarm(pb.AlarmRequest_DEACTIVATE, pb.AlarmType_CORRUPT), nil)
	g.do(put("k", "", 0), nil)
}

func TestALeaseTakesTheKeysItStillHasInOneRevision(t *testing.T) {
	g := newRig(t)
	granted := g.do(&pb.LeaseGrantRequest{TTL: -1}, nil)
	id := int64(granted.Lease)
	expect.Equal(t, "a chosen ID is positive", id > 0, true)
	expect.Equal(t, "a short TTL", granted.TTL, g.minTTL)
	g.do(&pb.LeaseGrantRequest{ID: id}, journal.ErrLeaseExists)
	g.do(&pb.LeaseGrantRequest{ID: -7, TTL: lease.MaxTTL + 1}, journal.ErrLeaseTTLTooLarge)
	g.do(&pb.LeaseGrantRequest{ID: -7, TTL: lease.MaxTTL}, nil)
	expect.Equal(t, "the revision after grants", g.state.Revision, mvcc.FirstRevision)

	for _, key := range []string{"a", "b", "detached", "moved", "deleted"} {
		g.do(put(key, "", id), nil)
	}
	g.do(put("detached", "", 0), nil)
	g.do(put("moved", "", -7), nil)
	g.do(remove("deleted", ""), nil)
	late, before := g.fetch(put("late", "", id)), g.state.Revision
	expect.Equal(t, "the revocation changed keys", g.do(&pb.LeaseRevokeRequest{ID: id}, nil).Changed, true)
	expect.Equal(t, "the revision", g.state.Revision, before+1)
	expect.Equal(t, "versions", [4]int64{g.version("a"), g.version("b"), g.version("detached"), g.version("moved")}, [4]int64{0, 0, 2, 2})
	g.finish(late, mvcc.ErrLeaseNotFound)
	g.do(&pb.LeaseRevokeRequest{ID: id}, mvcc.ErrLeaseNotFound)
}

func TestALateRenewalDoesNotReviveALease(t *testing.T) {
	g := newRig(t)
	g.do(&pb.LeaseGrantRequest{ID: 1, TTL: 5}, nil)
	expect.Equal(t, "the TTL of a renewal in time", g.do(&pb.LeaseKeepAliveRequest{ID: 1}, nil).TTL, 5)
	g.do(put("k", "", 1), nil)
	g.run(&task{own: func(s *journal.State) (journal.Record, bool) { return RevokeLease(s, 1), true }, lease: 1})
	expect.Equal(t, "the key's version", g.version("k"), 0)
	expect.Equal(t, "the TTL of a late renewal", g.do(&pb.LeaseKeepAliveRequest{ID: 1}, nil).TTL, 0)
	expect.Equal(t, "a late renewal revives the lease", g.state.Leases.Exists(1), false)
}

func TestCompactionStaysBetweenTheLastOneAndTheRevision(t *testing.T) {
	g := newRig(t)
	g.do(&pb.CompactionRequest{Revision: -1}, mvcc.ErrCompacted)
	g.do(&pb.CompactionRequest{Revision: 0}, nil)
	g.do(&pb.CompactionRequest{Revision: 0}, mvcc.ErrCompacted)
	g.do(&pb.CompactionRequest{Revision: 2}, mvcc.ErrFutureRevision)
	early := g.fetch(&pb.CompactionRequest{Revision: 2})
	expect.Equal(t, "a future revision is fetched again", g.needsRefetch(early), false)
	g.do(put("k", "", 0), nil)
	expect.Equal(t, "a revision made since is fetched again", g.needsRefetch(early), true)
}

// keptBytes adds up what a read at the compaction point or later could see, and the deletions after it.
func keptBytes(versions *mvcc.Tail, compacted mvcc.Revision) (total int64) {
	settled := ""
	for w := range versions.Writes(mvcc.Span{}) {
		if w.Modified > compacted || string(w.Key) != settled && !w.Deleted() {
			total += int64(len(w.Key) + len(expect.Must(w.Value.Bytes())))
		}
		if w.Modified <= compacted {
			settled = string(w.Key)
		}
	}
	return total
}

func TestSizeIsTheUncompactedBytesHoweverStaleTheFetches(t *testing.T) {
	r, g := rand.New(rand.NewPCG(1, 0)), newRig(t)
	var waiting []*task
	for range 2000 {
		key, id := fmt.Sprint(r.IntN(8)), r.Int64N(3)
		bodies := []proto.Message{
			put(key, strings.Repeat("v", r.IntN(20)), id), put(key, "value", id),
			mvcc.PutTxn(&pb.PutRequest{Key: []byte(key), IgnoreValue: true, Lease: id}),
			remove(key, []string{"", "5"}[r.IntN(2)]), &pb.LeaseGrantRequest{ID: 1 + id}, &pb.LeaseRevokeRequest{ID: id},
			&pb.CompactionRequest{Revision: int64(g.state.Revision) - r.Int64N(12)},
		}
		waiting = append(waiting, g.fetch(bodies[r.IntN(len(bodies))]))
		if len(waiting) < 6 {
			continue
		}
		i := r.IntN(len(waiting))
		next, before := waiting[i], g.state.Revision
		waiting = append(waiting[:i], waiting[i+1:]...)
		g.run(next)
		o, _ := g.state.Dedup.Outcome(next.ID)
		expect.Equal(t, "the outcome's revision", o.Revision, before)
		expect.Equal(t, "the outcome says that it made a revision", o.Changed, g.state.Revision == before+1)
		expect.Equal(t, "size", g.state.Size(), keptBytes(g.region, g.state.Compacted))

		oldest := g.state.Revision
		for _, task := range waiting {
			oldest = min(oldest, task.readAt)
		}
		g.dropRecent(oldest)
	}
	expect.Equal(t, "compactions happened", g.state.Compacted > 100, true)
}

// compressed is fetch for a Txn whose member has compressed it.
func (g *rig) compressed(txn *pb.TxnRequest) *task {
	body, puts := mvcc.CompressPuts(txn)
	t := g.fetch(body)
	t.Compressed = puts
	return t
}

func TestTheQuotaCountsACompressedValueAtItsPlainSize(t *testing.T) {
	g := newRig(t)
	g.quota = 1500
	value := strings.Repeat("v", 999)
	g.finish(g.compressed(put("a", value, 0)), nil)
	expect.Equal(t, "the size", g.state.Size(), 1000)
	expect.Equal(t, "the value has stayed compressed", g.region.Memory() < 500, true)
	g.finish(g.compressed(put("b", value, 0)), journal.ErrNoSpace)
}

func TestACompareOfAValueThatCannotBeExpandedIsRefused(t *testing.T) {
	g := newRig(t)
	value := strings.Repeat("v", 999)
	write := g.compressed(put("k", value, 0))
	req := write.Body.(*pb.TxnRequest).Success[0].GetRequestPut()
	req.Value = req.Value[:len(req.Value)-1]
	g.finish(write, nil)
	compare := put("other", "", 0)
	compare.Compare = []*pb.Compare{{Key: []byte("k"), Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte(value)}}}
	g.do(compare, journal.ErrCorrupt)
}
