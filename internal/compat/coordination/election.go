package coordination

import (
	"bytes"
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/compat/coordination/electionpb"
)

// Clients know these errors by etcd's texts.
var (
	errNotLeader   = errors.New("election: not leader")
	errNoLeader    = errors.New("election: no leader")
	errNoLeaderKey = errors.New(`"leader" field must be provided`)
)

type electionService struct {
	electionpb.UnimplementedElectionServer
	api API
}

func (s *electionService) Campaign(ctx context.Context, r *electionpb.CampaignRequest) (*electionpb.CampaignResponse, error) {
	lease, err := s.api.leaseOrNew(ctx, r.Lease)
	if err != nil {
		return nil, asEtcd(err)
	}
	q := queueOf(r.Name)
	j, err := s.api.join(ctx, q, lease, r.Value)
	if err != nil {
		return nil, asEtcd(err)
	}
	leader := &electionpb.LeaderKey{Name: r.Name, Key: j.key, Rev: j.created, Lease: lease}
	if !bytes.Equal(j.value, r.Value) {
		if _, err := s.Proclaim(ctx, &electionpb.ProclaimRequest{Leader: leader, Value: r.Value}); err != nil {
			return nil, err
		}
	}
	if !j.first {
		if _, held, err := s.api.await(ctx, q, j.place); err != nil {
			return nil, asEtcd(err)
		} else if !held {
			return nil, errNotLeader
		}
	}
	return &electionpb.CampaignResponse{Header: j.header, Leader: leader}, nil
}

func (s *electionService) Proclaim(ctx context.Context, r *electionpb.ProclaimRequest) (*electionpb.ProclaimResponse, error) {
	if r.Leader == nil {
		return nil, errNoLeaderKey
	}
	lease, err := s.api.leaseOrNew(ctx, r.Leader.Lease)
	if err != nil {
		return nil, asEtcd(err)
	}
	resp, err := s.api.KV.Txn(ctx, place{r.Leader.Key, r.Leader.Rev}.ifHeld(put(r.Leader.Key, r.Value, lease)))
	if err != nil {
		return nil, asEtcd(err)
	}
	if !resp.Succeeded {
		return nil, errNotLeader
	}
	return &electionpb.ProclaimResponse{Header: resp.Header}, nil
}

func (s *electionService) Resign(ctx context.Context, r *electionpb.ResignRequest) (*electionpb.ResignResponse, error) {
	if r.Leader == nil {
		return nil, errNoLeaderKey
	}
	resp, err := s.api.leave(ctx, place{r.Leader.Key, r.Leader.Rev})
	if err != nil {
		return nil, asEtcd(err)
	}
	return &electionpb.ResignResponse{Header: resp.Header}, nil
}

func (s *electionService) Leader(ctx context.Context, r *electionpb.LeaderRequest) (*electionpb.LeaderResponse, error) {
	resp, err := s.api.KV.Range(ctx, queueOf(r.Name).first())
	if err != nil {
		return nil, asEtcd(err)
	}
	if len(resp.Kvs) == 0 {
		return nil, errNoLeader
	}
	return &electionpb.LeaderResponse{Header: resp.Header, Kv: resp.Kvs[0]}, nil
}

// Observe reports one leader after another. If its watch falls behind a compaction, it starts again
// from the present leader.
func (s *electionService) Observe(r *electionpb.LeaderRequest, stream electionpb.Election_ObserveServer) error {
	for {
		leader, err := s.awaitLeader(stream.Context(), queueOf(r.Name))
		if err == nil {
			err = s.report(leader, stream)
		}
		if err != nil && !errors.Is(err, errCompacted) {
			return asEtcd(err)
		}
	}
}

// awaitLeader returns the present leader, or waits for one if there is none. The header has a
// revision at which that leader leads.
func (s *electionService) awaitLeader(ctx context.Context, q queue) (leader *electionpb.LeaderResponse, err error) {
	resp, err := s.api.KV.Range(ctx, q.first())
	if err != nil {
		return nil, err
	}
	if len(resp.Kvs) > 0 {
		return &electionpb.LeaderResponse{Header: resp.Header, Kv: resp.Kvs[0]}, nil
	}
	// In an empty queue, the first change can only be a put.
	e, err := s.api.nextEvent(ctx, &pb.WatchCreateRequest{Key: q.start, RangeEnd: q.end, StartRevision: resp.Header.Revision + 1})
	if err != nil {
		return nil, err
	}
	header := proto.CloneOf(e.header)
	header.Revision = e.Kv.ModRevision
	return &electionpb.LeaderResponse{Header: header, Kv: e.Kv}, nil
}

// report sends a leader's value, and then each new one, until the leader's key is deleted.
func (s *electionService) report(leader *electionpb.LeaderResponse, stream electionpb.Election_ObserveServer) error {
	if err := stream.Send(leader); err != nil {
		return err
	}
	for e, err := range s.api.events(stream.Context(), &pb.WatchCreateRequest{Key: leader.Kv.Key, StartRevision: leader.Header.Revision + 1}) {
		if err != nil || e.Type == mvccpb.Event_DELETE {
			return err
		}
		if err := stream.Send(&electionpb.LeaderResponse{Header: e.header, Kv: e.Kv}); err != nil {
			return err
		}
	}
	return nil
}
