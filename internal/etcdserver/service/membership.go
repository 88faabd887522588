package service

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// The refusals that a member makes by itself. Those of the leader are in package journal.
var (
	ErrUnhealthy     = errors.New("too few of the members are connected")
	ErrNotLeader     = errors.New("this member does not lead")
	ErrBadTransferee = errors.New("only a voting member can lead")
)

// healthyFor is how long a member must have been connected for a strict check to count on it.
const healthyFor = 5 * time.Second

// Liveness says which nodes this member hears from. Its methods run on the loop.
type Liveness interface {
	Alive(raftimpl.NodeID) bool
	AliveFor(raftimpl.NodeID, time.Duration) bool
}

// MembershipConfig is what Membership needs besides the path of requests.
type MembershipConfig struct {
	// Strict refuses a change that would cost the cluster its quorum, as --strict-reconfig-check does.
	Strict   bool
	Liveness Liveness
	// TransferLeadership runs on the loop, and starts to hand the journal to another voter.
	TransferLeadership func(to raftimpl.NodeID)
	// Removed reports whether a peer has told this member of its removal.
	Removed func() bool
	Logger  *slog.Logger
}

// Membership changes the cluster's members, and its leader.
type Membership struct {
	config     MembershipConfig
	writer     *request.Writer
	views      *request.Views
	waiter     *request.Waiter
	leadership *request.Leadership
	headers    Headers
}

// NewMembership returns the part of the Cluster service that makes changes.
func NewMembership(p request.Path, h Headers, c MembershipConfig) *Membership {
	return &Membership{config: c, writer: p.Writer, views: p.Views, waiter: p.Waiter, leadership: p.Leadership, headers: h}
}

// Add makes a member known. It gets regions once it has started.
func (m *Membership) Add(ctx context.Context, req *pb.MemberAddRequest) (*pb.MemberAddResponse, error) {
	if err := m.check(ctx, func(q quorum) error { return q.mayAdd(req.IsLearner) }); err != nil {
		return nil, err
	}
	outcome, view, err := m.writer.Write(ctx, req)
	if err != nil {
		return nil, err
	}
	m.config.Logger.Info("added a member", "member", outcome.Member, "peer-urls", req.PeerURLs, "learner", req.IsLearner)
	return &pb.MemberAddResponse{
		Header:  m.headers.At(0),
		Member:  &pb.Member{ID: uint64(outcome.Member), PeerURLs: req.PeerURLs, IsLearner: req.IsLearner},
		Members: memberProtos(view.Members),
	}, nil
}

// Remove returns once the member holds nothing and is gone. If its time is up first, the removal goes on.
func (m *Membership) Remove(ctx context.Context, req *pb.MemberRemoveRequest) (*pb.MemberRemoveResponse, error) {
	id := raftimpl.NodeID(req.ID)
	if err := m.check(ctx, func(q quorum) error { return q.mayRemove(id) }); err != nil {
		return nil, err
	}
	_, _, err := m.writer.Write(ctx, req)
	if err == nil {
		err = m.waiter.Until(ctx, func() bool { return id != m.leadership.Self() && slices.Contains(m.views.Latest().Removed, id) })
	}
	// A member that removes itself learns of it from a peer and stops, so for it stopping is success.
	if errors.Is(err, request.ErrStopped) && id == m.leadership.Self() && m.config.Removed() {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	m.config.Logger.Info("removed a member", "member", id)
	others := slices.DeleteFunc(slices.Clone(m.views.Latest().Members), func(other journal.Member) bool { return other.ID == id })
	return &pb.MemberRemoveResponse{Header: m.headers.At(0), Members: memberProtos(others)}, nil
}

// Update changes a member's peer URLs.
func (m *Membership) Update(ctx context.Context, req *pb.MemberUpdateRequest) (*pb.MemberUpdateResponse, error) {
	_, view, err := m.writer.Write(ctx, req)
	if err != nil {
		return nil, err
	}
	return &pb.MemberUpdateResponse{Header: m.headers.At(0), Members: memberProtos(view.Members)}, nil
}

// Promote gives a learner its vote, and returns once it has that in its regions too.
func (m *Membership) Promote(ctx context.Context, req *pb.MemberPromoteRequest) (*pb.MemberPromoteResponse, error) {
	id := raftimpl.NodeID(req.ID)
	if err := m.check(ctx, func(q quorum) error { return q.mayPromote(id) }); err != nil {
		return nil, err
	}
	if _, _, err := m.writer.Write(ctx, req); err != nil {
		return nil, err
	}
	err := m.waiter.Until(ctx, func() bool {
		member, _ := m.views.Latest().Member(id)
		return member.Stage != multiregion.Joining
	})
	if err != nil {
		return nil, err
	}
	m.config.Logger.Info("promoted a learner", "member", id)
	return &pb.MemberPromoteResponse{Header: m.headers.At(0), Members: memberProtos(m.views.Latest().Members)}, nil
}

// MoveLeader hands the journal's leadership, which this member must have, to another voter.
func (m *Membership) MoveLeader(ctx context.Context, req *pb.MoveLeaderRequest) (*pb.MoveLeaderResponse, error) {
	target := raftimpl.NodeID(req.TargetID)
	if !m.leadership.Leads() {
		return nil, ErrNotLeader
	}
	if member, found := m.views.Latest().Member(target); !found || member.Learner {
		return nil, ErrBadTransferee
	}
	// There is one attempt only, since writes wait during each and the target may be dead.
	if target != m.leadership.Self() {
		m.waiter.Post(func() { m.config.TransferLeadership(target) })
	}
	return &pb.MoveLeaderResponse{}, m.waiter.Until(ctx, func() bool { return m.leadership.Leader() == target })
}

// check applies a rule of --strict-reconfig-check. It goes by what this member sees, so that it answers without a quorum too.
func (m *Membership) check(ctx context.Context, allowed func(quorum) error) error {
	if !m.config.Strict {
		return nil
	}
	var refusal error
	if err := m.waiter.RunStep(ctx, func() {
		connected := func(id raftimpl.NodeID) bool { return m.config.Liveness.AliveFor(id, healthyFor) }
		refusal = allowed(quorum{&m.views.Latest().Summary, m.config.Liveness.Alive, connected})
	}); err != nil {
		return err
	}
	return refusal
}
