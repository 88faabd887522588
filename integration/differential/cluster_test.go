package differential

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// transcript is what one cluster answered to a script, with its IDs and ports left out.
type transcript struct {
	t     *testing.T
	lines []string
}

func (tr *transcript) note(step string, err error, facts ...string) {
	s := status.Convert(err)
	tr.lines = append(tr.lines, fmt.Sprintf("%s: %v %q %v", step, s.Code(), s.Message(), facts))
}

func describeMembers(header *pb.ResponseHeader, members ...*pb.Member) string {
	var all []string
	for _, m := range members {
		all = append(all, fmt.Sprintf("{%q %d %d %v}", m.GetName(), len(m.GetPeerURLs()), len(m.GetClientURLs()), m.GetIsLearner()))
	}
	slices.Sort(all)
	return fmt.Sprint(header.GetRevision(), all)
}

// until repeats a call while it meets a refusal that passes with time.
func (tr *transcript) until(step string, passing error, call func() (string, error)) {
	harness.Eventually(tr.t, step, func() error {
		fact, err := call()
		if status.Convert(err).Message() == status.Convert(passing).Message() {
			return err
		}
		tr.note(step, err, fact)
		return nil
	})
}

func playMembership(t *testing.T, program harness.Program) []string {
	c := harness.Start(t, program, 1)
	tr, ctx, first := &transcript{t: t}, harness.Context(t), c.Members[0]
	second, absent := c.ConfigureJoiner("second"), c.ConfigureJoiner("absent")
	var added uint64
	add := func(learner bool, urls ...string) (string, error) {
		r, err := first.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: urls, IsLearner: learner})
		if err == nil {
			added = r.Member.ID
		}
		return describeMembers(r.GetHeader(), r.GetMember()) + describeMembers(nil, r.GetMembers()...), err
	}
	promote := func(id uint64) (string, error) {
		r, err := first.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: id})
		return describeMembers(r.GetHeader(), r.GetMembers()...), err
	}
	remove := func(id uint64) (string, error) {
		r, err := first.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: id})
		return describeMembers(r.GetHeader(), r.GetMembers()...), err
	}
	update := func(id uint64, urls ...string) (string, error) {
		r, err := first.MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: id, PeerURLs: urls})
		return describeMembers(r.GetHeader(), r.GetMembers()...), err
	}
	move := func(from *harness.Member, id uint64) (string, error) {
		r, err := from.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: id})
		return r.String(), err
	}
	step := func(name string) func(string, error) {
		return func(fact string, err error) { tr.note(name, err, fact) }
	}

	for _, urls := range [][]string{nil, {""}, {"127.0.0.1:1"}, {"ftp://127.0.0.1:1"}, {"http://127.0.0.1"}, {"http://127.0.0.1:1/path"}} {
		step(fmt.Sprintf("add %q", urls))(add(true, urls...))
	}
	step("add a taken URL")(add(true, second.PeerURL(), first.PeerURL()))
	step("remove the only member")(remove(first.ID()))
	step("remove a stranger")(remove(1))
	step("update a stranger")(update(1, absent.PeerURL()))
	step("promote a stranger")(promote(1))
	step("promote a voter")(promote(first.ID()))
	step("move to a stranger")(move(first, 1))
	step("move to itself")(move(first, first.ID()))

	step("add a learner")(add(true, " "+absent.PeerURL()))
	step("add another")(add(true, second.PeerURL()))
	step("promote before its start")(promote(added))
	step("move to a learner")(move(first, added))
	step("update to a taken URL")(update(added, first.PeerURL()))
	step("update to its own")(update(added, absent.PeerURL()))
	step("remove the learner")(remove(added))
	step("remove it again")(remove(added))
	step("update it")(update(added, absent.PeerURL()))

	step("add the second")(add(true, second.PeerURL()))
	c.Join(second)
	learnerStatus, err := second.Probe()
	tr.note("a learner's status", err, fmt.Sprint(learnerStatus.GetIsLearner()))
	tr.until("promote it", rpctypes.ErrGRPCLearnerNotReady, func() (string, error) { return promote(added) })
	second.AwaitReady()
	step("move from a follower")(move(second, added))
	tr.until("add a third", rpctypes.ErrGRPCUnhealthy, func() (string, error) { return add(false, absent.PeerURL()) })
	step("add a fourth")(add(false, c.ConfigureJoiner("fourth").PeerURL()))
	step("remove one of the two that run")(remove(second.ID()))
	step("remove the third")(remove(added))
	second.Kill()
	harness.Eventually(t, "the leader to step down", func() error {
		if s, err := first.Probe(); err != nil || s.Leader != 0 {
			return fmt.Errorf("%v, %w", s, err)
		}
		return nil
	})
	step("add with no quorum")(add(false, absent.PeerURL()))
	return tr.lines
}

func playMaintenance(t *testing.T, program harness.Program) []string {
	m := harness.Start(t, program, 1).Members[0]
	tr, ctx := &transcript{t: t}, harness.Context(t)
	for _, compacted := range []int64{0, 3} {
		for range 3 {
			_, err := m.Put(ctx, &pb.PutRequest{Key: []byte("key")})
			harness.Check(t, "putting", err)
		}
		if compacted > 0 {
			_, err := m.Compact(ctx, &pb.CompactionRequest{Revision: compacted, Physical: true})
			harness.Check(t, "compacting", err)
		}
		for rev := range int64(9) {
			r, err := m.HashKV(ctx, &pb.HashKVRequest{Revision: rev})
			// etcd answers at the compaction point from a cache, which also has the point before.
			if rev != compacted || rev == 0 {
				tr.note(fmt.Sprint("hash at ", rev), err, fmt.Sprint(r.GetHeader().GetRevision(), r.GetHashRevision(), r.GetCompactRevision()))
			}
		}
	}
	for _, version := range []string{"", "3", "three", "3.5", "3.7.0", "4.6", "3.6.x"} {
		_, err := m.Downgrade(ctx, &pb.DowngradeRequest{Version: version})
		tr.note("downgrade to "+version, err)
	}
	return tr.lines
}

func TestTheClusterAndMaintenanceAPIsAnswerAsEtcds(t *testing.T) {
	t.Parallel()
	for name, play := range map[string]func(*testing.T, harness.Program) []string{"membership": playMembership, "maintenance": playMaintenance} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want, got := play(t, harness.Etcd(t)), play(t, harness.Subject(t))
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("- etcd, + ours:\n%s\nall of etcd's answers:\n%s", diff, strings.Join(want, "\n"))
			}
		})
	}
}
