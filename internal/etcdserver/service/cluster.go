package service

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/multiregion/pause"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// Cluster answers questions about the members, their alarms and their leader, and changes the alarms.
type Cluster struct {
	writer     *request.Writer
	views      *request.Views
	leadership *request.Leadership
	headers    Headers
	quotaBytes int64
	serving    func() context.Context
}

// NewCluster is given the function behind Serving.
func NewCluster(p request.Path, h Headers, quotaBytes int64, serving func() context.Context) *Cluster {
	return &Cluster{writer: p.Writer, views: p.Views, leadership: p.Leadership, headers: h, quotaBytes: quotaBytes, serving: serving}
}

// Leader returns the journal's leader, or zero, and a channel that is closed when that may have changed.
func (c *Cluster) Leader() (id raftimpl.NodeID, changed <-chan struct{}) {
	status := c.leadership.Status()
	return status.Leader, status.Changed
}

// Members lists the members by ID.
func (c *Cluster) Members(ctx context.Context, req *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	view, err := c.views.For(ctx, !req.Linearizable)
	if err != nil {
		return nil, err
	}
	// etcd's Cluster service leaves the revision out.
	return &pb.MemberListResponse{Header: c.headers.At(0), Members: memberProtos(view.Members)}, nil
}

func memberProtos(members []journal.Member) (all []*pb.Member) {
	for _, m := range members {
		all = append(all, &pb.Member{ID: uint64(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, IsLearner: m.Learner})
	}
	return all
}

// Alarm lists, raises or clears alarms.
func (c *Cluster) Alarm(ctx context.Context, req *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	raises := req.Action == pb.AlarmRequest_ACTIVATE && req.Alarm != pb.AlarmType_NONE
	if raises || req.Action == pb.AlarmRequest_DEACTIVATE {
		outcome, _, err := c.writer.Write(ctx, req)
		if err != nil {
			return nil, err
		}
		resp := &pb.AlarmResponse{Header: c.headers.At(outcome.Revision)}
		if raises || outcome.Changed {
			resp.Alarms = []*pb.AlarmMember{{MemberID: req.MemberID, Alarm: req.Alarm}}
		}
		return resp, nil
	}
	view, err := c.views.Linearizable(ctx)
	if err != nil {
		return nil, err
	}
	resp := &pb.AlarmResponse{Header: c.headers.At(view.Revision)}
	for _, a := range view.Alarms {
		if req.Action == pb.AlarmRequest_GET && (req.Alarm == pb.AlarmType_NONE || req.Alarm == a.Type) {
			resp.Alarms = append(resp.Alarms, alarmProto(a))
		}
	}
	return resp, nil
}

func alarmProto(a journal.Alarm) *pb.AlarmMember {
	return &pb.AlarmMember{MemberID: uint64(a.Member), Alarm: a.Type}
}

// Status describes this member, with or without a quorum. It leaves out the version fields.
func (c *Cluster) Status(context.Context) (*pb.StatusResponse, error) {
	view, status := c.views.Latest(), c.leadership.Status()
	resp := &pb.StatusResponse{
		Header:           c.headers.At(view.Revision),
		Leader:           uint64(status.Leader),
		RaftTerm:         uint64(status.Term),
		RaftIndex:        uint64(view.Applied.Index),
		RaftAppliedIndex: uint64(view.Applied.Index),
		DbSize:           view.Size(),
		DbSizeInUse:      view.Size(),
		IsLearner:        c.IsLearner(),
		DbSizeQuota:      max(c.quotaBytes, 0),
	}
	if status.Leader == 0 {
		resp.Errors = append(resp.Errors, rpctypes.ErrNoLeader.Error())
	}
	if c.Serving().Err() != nil {
		resp.Errors = append(resp.Errors, pause.ErrPaused.Error())
	}
	for _, a := range view.Alarms {
		resp.Errors = append(resp.Errors, alarmProto(a).String())
	}
	return resp, nil
}

// Serving returns a context that ends once this member pauses for lack of space, and
// turns its clients away. If it comes back, it serves under a new context.
func (c *Cluster) Serving() context.Context { return c.serving() }

// Self is this member's ID.
func (c *Cluster) Self() raftimpl.NodeID { return c.leadership.Self() }

// IsLearner reports whether this member has no vote.
func (c *Cluster) IsLearner() bool {
	self, _ := c.views.Latest().Member(c.Self())
	return self.Learner
}
