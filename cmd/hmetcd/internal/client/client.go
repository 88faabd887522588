// Package client is the connection through which hmetcd's commands call a running
// cluster. It knows the cluster only by its gRPC services, and prints nothing.
package client

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/memberconn"
)

// Client calls one member. It never repeats a call.
type Client struct {
	regionpb.RegionsClient
	KV      pb.KVClient
	Cluster pb.ClusterClient
	// Nodes is the cluster's members and stores at the time of connecting. Only
	// ConnectAsRoot fills it in.
	Nodes []*regionpb.Node

	conn *grpc.ClientConn
}

// Connect returns a client of the first member that answers, for any user.
func Connect(ctx context.Context, endpoints config.URLs, as config.Client) (*Client, error) {
	conn, err := memberconn.Connect(ctx, endpoints, as)
	if err != nil {
		return nil, err
	}
	return newClient(conn, nil), nil
}

// ConnectAsRoot is Connect for the commands on regions and stores, which only
// root may use while auth is on.
func ConnectAsRoot(ctx context.Context, endpoints config.URLs, as config.Client) (*Client, error) {
	conn, cluster, err := memberconn.ConnectAsRoot(ctx, endpoints, as)
	if err != nil {
		return nil, err
	}
	return newClient(conn, cluster.Nodes), nil
}

func newClient(conn *grpc.ClientConn, nodes []*regionpb.Node) *Client {
	return &Client{
		RegionsClient: regionpb.NewRegionsClient(conn),
		KV:            pb.NewKVClient(conn),
		Cluster:       pb.NewClusterClient(conn),
		Nodes:         nodes,
		conn:          conn,
	}
}

// Close ends the connection.
func (c *Client) Close() {
	_ = c.conn.Close() // It fails only if it is closed already.
}
