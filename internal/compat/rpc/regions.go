package rpc

import (
	"context"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// The nodes' names and URLs travel with each of the placement driver's polls.
const (
	maxStoreNameBytes = 200
	maxStoreURLBytes  = 2048
)

type regionService struct {
	regionpb.UnimplementedRegionsServer
	*gate
}

// steer runs a call that may outlast a shutdown's patience, and that goes on without its caller.
func steer[Response any](ctx context.Context, g *gate, response *Response, call func(context.Context) error) (*Response, error) {
	if err := g.endlessStream(ctx, call); err != nil {
		return nil, err
	}
	return response, nil
}

func (s *regionService) ListRegions(ctx context.Context, _ *regionpb.ListRegionsRequest) (*regionpb.ListRegionsResponse, error) {
	response := &regionpb.ListRegionsResponse{}
	return steer(ctx, s.gate, response, func(ctx context.Context) error {
		regions, err := s.member.Regions.List(ctx)
		for _, r := range regions {
			response.Regions = append(response.Regions, &regionpb.Region{
				Id: uint64(r.ID), Start: r.Span.Start, End: r.Span.End,
				Epoch: &regionpb.Epoch{Version: r.Epoch.Version, ConfVer: r.Epoch.ConfVer},
				State: string(r.State), Leader: uint64(r.Leader),
				Voters: nodesOf(r.Members.Voters), Learners: nodesOf(r.Members.Learners),
				Bytes: r.Bytes, Keys: r.Keys,
			})
		}
		return err
	})
}

func nodesOf(replicas []raftimpl.ReplicaID) (nodes []uint64) {
	for _, r := range replicas {
		nodes = append(nodes, uint64(r.Node))
	}
	return nodes
}

func (s *regionService) Split(ctx context.Context, r *regionpb.SplitRequest) (*regionpb.SplitResponse, error) {
	return steer(ctx, s.gate, &regionpb.SplitResponse{}, func(ctx context.Context) error {
		return s.member.Regions.Split(ctx, r.Key)
	})
}

func (s *regionService) Merge(ctx context.Context, r *regionpb.MergeRequest) (*regionpb.MergeResponse, error) {
	return steer(ctx, s.gate, &regionpb.MergeResponse{}, func(ctx context.Context) error {
		return s.member.Regions.Merge(ctx, multiregion.RegionID(r.Source), multiregion.RegionID(r.Target))
	})
}

func (s *regionService) Move(ctx context.Context, r *regionpb.MoveRequest) (*regionpb.MoveResponse, error) {
	return steer(ctx, s.gate, &regionpb.MoveResponse{}, func(ctx context.Context) error {
		return s.member.Regions.Move(ctx, multiregion.RegionID(r.Region), raftimpl.NodeID(r.From), raftimpl.NodeID(r.To))
	})
}

func (s *regionService) ListNodes(ctx context.Context, _ *regionpb.ListNodesRequest) (*regionpb.ListNodesResponse, error) {
	response := &regionpb.ListNodesResponse{ClusterId: s.member.Regions.Cluster(), Lineage: s.member.Regions.Lineage()}
	return steer(ctx, s.gate, response, func(ctx context.Context) error {
		nodes, err := s.member.Regions.Nodes(ctx)
		for _, n := range nodes {
			response.Nodes = append(response.Nodes, &regionpb.Node{
				Id: uint64(n.ID), Name: n.Name, PeerUrls: n.PeerURLs,
				Store: n.Store, Started: n.Started, Draining: n.Draining, Alive: n.Alive,
				Replicas: int64(n.Replicas), Leaders: int64(n.Leaders), Bytes: n.Bytes,
			})
		}
		return err
	})
}

func (s *regionService) AddStore(ctx context.Context, r *regionpb.AddStoreRequest) (*regionpb.AddStoreResponse, error) {
	response := &regionpb.AddStoreResponse{}
	return steer(ctx, s.gate, response, func(ctx context.Context) error {
		urls, err := checkStore(r)
		if err != nil {
			return err
		}
		id, err := s.member.Regions.AddStore(ctx, r.Name, urls.Strings())
		response.Id = uint64(id)
		return err
	})
}

// checkStore returns the URLs in the spelling that members' have, so that a repeat is noticed.
func checkStore(r *regionpb.AddStoreRequest) (config.URLs, error) {
	list := strings.Join(r.PeerUrls, ",")
	switch {
	case r.Name == "" || len(r.Name) > maxStoreNameBytes:
		return nil, status.Errorf(codes.InvalidArgument, "a store's name must have from 1 to %d bytes", maxStoreNameBytes)
	case len(list) > maxStoreURLBytes:
		return nil, status.Errorf(codes.InvalidArgument, "a store's peer URLs may have %d bytes in all", maxStoreURLBytes)
	}
	urls, err := config.AdvertisedURLs(list)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "invalid peer URLs: %v", err)
	}
	return urls, nil
}

func (s *regionService) RemoveStore(ctx context.Context, r *regionpb.RemoveStoreRequest) (*regionpb.RemoveStoreResponse, error) {
	return steer(ctx, s.gate, &regionpb.RemoveStoreResponse{}, func(ctx context.Context) error {
		return s.member.Regions.RemoveStore(ctx, raftimpl.NodeID(r.Id))
	})
}
