// Package regionservice serves the one gRPC service on the client port that etcd
// does not have: package regionpb's, which lists and changes regions and stores.
//
// It checks requests and converts between protobuf messages and the member's
// types. It decides nothing about placement, and leaves access control and the
// errors that all services share to the server that it is registered with.
package regionservice

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// A store's name and URLs are bounded because they travel with each of the placement driver's
// polls.
const (
	maxStoreNameBytes = 200
	maxStoreURLBytes  = 2048
)

// Regions is the part of a member that reaches the placement driver. An operation that is
// impossible fails with a multiregion.Refusal.
type Regions interface {
	List(context.Context) ([]multiregion.RegionInfo, error)
	Split(ctx context.Context, key []byte) error
	Merge(ctx context.Context, source, target multiregion.RegionID) error
	Move(ctx context.Context, region multiregion.RegionID, from, to raftimpl.NodeID) error
	Nodes(context.Context) ([]multiregion.NodeInfo, error)
	AddStore(ctx context.Context, name string, peerURLs []string) (raftimpl.NodeID, error)
	RemoveStore(context.Context, raftimpl.NodeID) error
	Cluster() uint64
	Lineage() uint64
}

// Server is what this service needs of the gRPC server. An *rpc.Server has it.
type Server interface {
	RegisterRootService(desc *grpc.ServiceDesc, impl any)
	RunLongCall(ctx context.Context, call func(context.Context) error) error
}

// Register adds the service to a server. Even the methods that only list are
// for root alone, because the bounds of regions are users' keys.
func Register(server Server, regions Regions) {
	server.RegisterRootService(&regionpb.Regions_ServiceDesc, &service{server: server, regions: regions})
}

type service struct {
	regionpb.UnimplementedRegionsServer
	server  Server
	regions Regions
}

var errInterrupted = status.Error(codes.Unavailable,
	"hmetcd: a change of leader or a timeout interrupted the operation, which may or may not have happened")

// serve runs call, which may fill in response, and returns response if it
// succeeds. Moving a region can take minutes, so a shutdown ends the wait for
// it. An operation that has begun goes on without its caller.
func serve[Response any](ctx context.Context, server Server, response *Response, call func(context.Context) error) (*Response, error) {
	err := server.RunLongCall(ctx, call)
	if refusal, ok := errors.AsType[multiregion.Refusal](err); ok {
		return nil, status.Error(codes.FailedPrecondition, string(refusal))
	}
	if errors.Is(err, multiregion.ErrInterrupted) {
		return nil, errInterrupted
	}
	if err != nil {
		return nil, err
	}
	return response, nil
}

func (s *service) ListRegions(ctx context.Context, _ *regionpb.ListRegionsRequest) (*regionpb.ListRegionsResponse, error) {
	response := &regionpb.ListRegionsResponse{}
	return serve(ctx, s.server, response, func(ctx context.Context) error {
		regions, err := s.regions.List(ctx)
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

func (s *service) Split(ctx context.Context, r *regionpb.SplitRequest) (*regionpb.SplitResponse, error) {
	return serve(ctx, s.server, &regionpb.SplitResponse{}, func(ctx context.Context) error {
		return s.regions.Split(ctx, r.Key)
	})
}

func (s *service) Merge(ctx context.Context, r *regionpb.MergeRequest) (*regionpb.MergeResponse, error) {
	return serve(ctx, s.server, &regionpb.MergeResponse{}, func(ctx context.Context) error {
		return s.regions.Merge(ctx, multiregion.RegionID(r.Source), multiregion.RegionID(r.Target))
	})
}

func (s *service) Move(ctx context.Context, r *regionpb.MoveRequest) (*regionpb.MoveResponse, error) {
	return serve(ctx, s.server, &regionpb.MoveResponse{}, func(ctx context.Context) error {
		return s.regions.Move(ctx, multiregion.RegionID(r.Region), raftimpl.NodeID(r.From), raftimpl.NodeID(r.To))
	})
}

func (s *service) ListNodes(ctx context.Context, _ *regionpb.ListNodesRequest) (*regionpb.ListNodesResponse, error) {
	response := &regionpb.ListNodesResponse{ClusterId: s.regions.Cluster(), Lineage: s.regions.Lineage()}
	return serve(ctx, s.server, response, func(ctx context.Context) error {
		nodes, err := s.regions.Nodes(ctx)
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

func (s *service) AddStore(ctx context.Context, r *regionpb.AddStoreRequest) (*regionpb.AddStoreResponse, error) {
	response := &regionpb.AddStoreResponse{}
	return serve(ctx, s.server, response, func(ctx context.Context) error {
		urls, err := checkStore(r)
		if err != nil {
			return err
		}
		id, err := s.regions.AddStore(ctx, r.Name, urls.Strings())
		response.Id = uint64(id)
		return err
	})
}

// checkStore validates a new store, and returns its URLs spelt as members' URLs are, so that one
// which is in use already is noticed.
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

func (s *service) RemoveStore(ctx context.Context, r *regionpb.RemoveStoreRequest) (*regionpb.RemoveStoreResponse, error) {
	return serve(ctx, s.server, &regionpb.RemoveStoreResponse{}, func(ctx context.Context) error {
		return s.regions.RemoveStore(ctx, raftimpl.NodeID(r.Id))
	})
}
