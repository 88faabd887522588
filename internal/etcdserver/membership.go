package etcdserver

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// The refusals of a change of members or of the leader.
var (
	ErrMemberNotFound   = journal.ErrMemberNotFound
	ErrPeerURLExists    = journal.ErrPeerURLExists
	ErrTooManyLearners  = journal.ErrTooManyLearners
	ErrNotLearner       = journal.ErrNotLearner
	ErrLearnerNotReady  = journal.ErrLearnerNotReady
	ErrNotEnoughStarted = journal.ErrNotEnoughStarted
	ErrUnhealthy        = errors.New("too few of the members are connected")
	ErrNotLeader        = errors.New("this member does not lead")
	ErrBadTransferee    = errors.New("only a voting member can lead")
)

// healthyFor is how long a member must have been connected for a strict check to count on it.
const healthyFor = 5 * time.Second

// Membership changes the cluster's members, and its leader.
type Membership struct {
	access access
	strict bool
}

// Add makes a member known. It gets regions once it has started.
func (m *Membership) Add(ctx context.Context, req *pb.MemberAddRequest) (*pb.MemberAddResponse, error) {
	if err := m.check(ctx, func(q quorum) error { return q.mayAdd(req.IsLearner) }); err != nil {
		return nil, err
	}
	outcome, view, err := m.access.write(ctx, req)
	if err != nil {
		return nil, err
	}
	m.access.env.Logger.Info("added a member", "member", outcome.Member, "peer-urls", req.PeerURLs, "learner", req.IsLearner)
	return &pb.MemberAddResponse{
		Header:  m.access.header(0),
		Member:  &pb.Member{ID: uint64(outcome.Member), PeerURLs: req.PeerURLs, IsLearner: req.IsLearner},
		Members: memberProtos(view.Members),
	}, nil
}

// Remove returns once the member holds nothing and is gone. If its time is up first, the removal goes on.
func (m *Membership) Remove(ctx context.Context, req *pb.MemberRemoveRequest) (*pb.MemberRemoveResponse, error) {
	a, id := m.access, raftimpl.NodeID(req.ID)
	if err := m.check(ctx, func(q quorum) error { return q.mayRemove(id) }); err != nil {
		return nil, err
	}
	_, _, err := a.write(ctx, req)
	if err == nil {
		err = a.await(ctx, func() bool { return id != a.env.Self && slices.Contains(a.journal.View().Removed, id) })
	}
	// A member learns of its own removal from a peer, and stops.
	if errors.Is(err, ErrStopped) && id == a.env.Self && a.roster.removed.Load() {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	a.env.Logger.Info("removed a member", "member", id)
	others := slices.DeleteFunc(slices.Clone(a.journal.View().Members), func(m journal.Member) bool { return m.ID == id })
	return &pb.MemberRemoveResponse{Header: a.header(0), Members: memberProtos(others)}, nil
}

// Update changes a member's peer URLs.
func (m *Membership) Update(ctx context.Context, req *pb.MemberUpdateRequest) (*pb.MemberUpdateResponse, error) {
	_, view, err := m.access.write(ctx, req)
	if err != nil {
		return nil, err
	}
	return &pb.MemberUpdateResponse{Header: m.access.header(0), Members: memberProtos(view.Members)}, nil
}

// Promote gives a learner its vote, and returns once it has that in its regions too.
func (m *Membership) Promote(ctx context.Context, req *pb.MemberPromoteRequest) (*pb.MemberPromoteResponse, error) {
	a, id := m.access, raftimpl.NodeID(req.ID)
	if err := m.check(ctx, func(q quorum) error { return q.mayPromote(id) }); err != nil {
		return nil, err
	}
	if _, _, err := a.write(ctx, req); err != nil {
		return nil, err
	}
	err := a.await(ctx, func() bool {
		member, _ := a.journal.View().Member(id)
		return member.Stage != multiregion.Joining
	})
	if err != nil {
		return nil, err
	}
	a.env.Logger.Info("promoted a learner", "member", id)
	return &pb.MemberPromoteResponse{Header: a.header(0), Members: memberProtos(a.journal.View().Members)}, nil
}

// MoveLeader hands the journal's leadership, which this member must have, to another voter.
func (m *Membership) MoveLeader(ctx context.Context, req *pb.MoveLeaderRequest) (*pb.MoveLeaderResponse, error) {
	a, target := m.access, raftimpl.NodeID(req.TargetID)
	if a.leadership.Load().Leader != a.env.Self {
		return nil, ErrNotLeader
	}
	if member, found := a.journal.View().Member(target); !found || member.Learner {
		return nil, ErrBadTransferee
	}
	// One attempt only: writes wait during each, and the target may be dead.
	if target != a.env.Self {
		a.env.Loop.Post(func() { a.journal.Group().TransferLeadership(target) })
	}
	return &pb.MoveLeaderResponse{}, a.await(ctx, func() bool { return a.leadership.Load().Leader == target })
}

// check goes by what this member sees, so that it answers with no quorum too.
func (m *Membership) check(ctx context.Context, allowed func(quorum) error) error {
	if !m.strict {
		return nil
	}
	a := m.access
	var refusal error
	if err := a.visit(ctx, func() {
		connected := func(id raftimpl.NodeID) bool { return a.env.Host.AliveFor(id, healthyFor) }
		refusal = allowed(quorum{&a.journal.View().Summary, a.env.Host.Alive, connected})
	}); err != nil {
		return err
	}
	return refusal
}
