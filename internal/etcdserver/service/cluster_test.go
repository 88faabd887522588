package service

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion/pause"
)

// paused is the serving context of a member that has paused.
func paused() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestWhichAlarmsEachActionReturns(t *testing.T) {
	const none, noSpace, corrupt = pb.AlarmType_NONE, pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT
	for name, test := range map[string]struct {
		action  pb.AlarmRequest_AlarmAction
		alarm   pb.AlarmType
		changed bool
		writes  int
		want    string
	}{
		"list all":                      {pb.AlarmRequest_GET, none, false, 0, "2:NOSPACE 3:CORRUPT"},
		"list one type":                 {pb.AlarmRequest_GET, corrupt, false, 0, "3:CORRUPT"},
		"raise none":                    {pb.AlarmRequest_ACTIVATE, none, false, 0, ""},
		"raise one that is raised":      {pb.AlarmRequest_ACTIVATE, noSpace, false, 1, "2:NOSPACE"},
		"clear one that is raised":      {pb.AlarmRequest_DEACTIVATE, noSpace, true, 1, "2:NOSPACE"},
		"clear one that was not raised": {pb.AlarmRequest_DEACTIVATE, corrupt, false, 1, ""},
	} {
		t.Run(name, func(t *testing.T) {
			requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
				m.Lag()
				m.Commit(journal.RaiseShortage{Node: 2}, journal.SetAlarm{Alarm: journal.Alarm{Member: 3, Type: corrupt}, Raised: true})
				decideAs(m, journal.Record{Outcome: journal.Outcome{Changed: test.changed}})
				resp, err := NewCluster(m.Path, headersOf(m), 0, context.Background).Alarm(t.Context(), &pb.AlarmRequest{Action: test.action, MemberID: 2, Alarm: test.alarm})
				expect.Error(t, err, nil)
				expectHeader(t, resp.Header, 1)
				var got []string
				for _, a := range resp.Alarms {
					got = append(got, fmt.Sprintf("%d:%v", a.MemberID, a.Alarm))
				}
				expect.Equal(t, "the alarms", strings.Join(got, " "), test.want)
				submitted, _ := m.Writes()
				expect.Equal(t, "writes", len(submitted), test.writes)
			})
		})
	}
}

func TestMembersNeedsAQuorumOnlyIfAskedToBeLinearizable(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.LoseQuorum()
		cluster := NewCluster(m.Path, headersOf(m), 0, context.Background)
		expect.Error(t, errOf(cluster.Members(t.Context(), &pb.MemberListRequest{Linearizable: true})), request.ErrTimeout)
		resp, err := cluster.Members(t.Context(), &pb.MemberListRequest{})
		expect.Error(t, err, nil)
		expectHeader(t, resp.Header, 0)
		expect.Equal(t, "the members", idsOf(resp.Members), "[1 2 3]")
	})
}

func TestStatusListsWhatIsWrongWithoutAQuorum(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Put("key", "value")
		resp, err := NewCluster(m.Path, headersOf(m), -1, context.Background).Status(t.Context())
		expect.Error(t, err, nil)
		want := &pb.StatusResponse{Header: headersOf(m).At(2), Leader: 1, RaftTerm: 7, RaftIndex: 4, RaftAppliedIndex: 4, DbSize: 8, DbSizeInUse: 8}
		if !proto.Equal(resp, want) {
			t.Errorf("got %v, want %v", resp, want)
		}

		m.Commit(journal.RaiseShortage{Node: 2}, journal.Member{ID: requesttest.Self, Learner: true})
		m.Leadership.Set(0, requesttest.Term)
		m.LoseQuorum()
		resp, err = NewCluster(m.Path, headersOf(m), 100, paused).Status(t.Context())
		expect.Error(t, err, nil)
		alarm := &pb.AlarmMember{MemberID: 2, Alarm: pb.AlarmType_NOSPACE}
		if want := []string{"etcdserver: no leader", pause.ErrPaused.Error(), alarm.String()}; !slices.Equal(resp.Errors, want) || !resp.IsLearner || resp.DbSizeQuota != 100 {
			t.Errorf("got %v, want a learner with a quota of 100 and the errors %q", resp, want)
		}
	})
}
