// Package regionclient finds a member that can serve package regionpb's
// service. It never repeats a call, so an operation is asked for once at most.
package regionclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/compat/certs"
	"github.com/hmetcd/hmetcd/internal/compat/config"
)

// ErrNoAnswer comes with what went wrong at each endpoint.
var ErrNoAnswer = errors.New("no member answers")

// Client is a connection to one member, and what that said of its cluster.
type Client struct {
	regionpb.RegionsClient
	Conn             *grpc.ClientConn
	Cluster, Lineage uint64
	Nodes            []*regionpb.Node
}

// Connect asks every endpoint for the nodes and keeps the first that answers,
// so that a member that is down, frozen or cut off from the leader costs no time.
func Connect(ctx context.Context, endpoints config.URLs, as config.Client) (*Client, error) {
	secure, err := certs.ForCommand(as)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		client *Client
		err    error
	}
	attempts := make(chan attempt)
	for _, u := range endpoints {
		go func() {
			client, err := connect(ctx, u, secure, as)
			attempts <- attempt{client, err}
		}()
	}
	var first *Client
	var failures []string
	var refusal error
	for range endpoints {
		switch a := <-attempts; {
		case a.err != nil:
			if failures = append(failures, a.err.Error()); errors.As(a.err, new(refused)) {
				refusal = a.err
			}
		case first != nil:
			a.client.Close()
		default:
			first = a.client
			cancel()
		}
	}
	if first == nil && refusal != nil {
		return nil, refusal
	}
	if first == nil {
		slices.Sort(failures)
		return nil, fmt.Errorf("%w (%s)", ErrNoAnswer, strings.Join(failures, "; "))
	}
	return first, nil
}

func connect(ctx context.Context, u *url.URL, secure *tls.Config, as config.Client) (*Client, error) {
	_, address := config.Address(u)
	conn, err := dial(u, secure, &login{as: as})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	c := &Client{RegionsClient: regionpb.NewRegionsClient(conn), Conn: conn}
	response, err := c.ListNodes(ctx, &regionpb.ListNodesRequest{})
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("%s: %w", address, explain(err))
	}
	c.Cluster, c.Lineage, c.Nodes = response.ClusterId, response.Lineage, response.Nodes
	return c, nil
}

// refused is the answer of a member that is up, and will not serve this user.
type refused string

func (r refused) Error() string { return string(r) }

func explain(err error) error {
	s := status.Convert(err)
	switch s.Code() {
	case codes.Unimplemented:
		return errors.New("this is not the client port of an hmetcd member")
	case codes.DeadlineExceeded:
		return errors.New("no answer in time, as when the cluster has no quorum")
	}
	switch known := rpctypes.Error(err); {
	case errors.Is(known, rpctypes.ErrUserEmpty):
		return refused("auth is on; give --user")
	case errors.Is(known, rpctypes.ErrAuthFailed), errors.Is(known, rpctypes.ErrPermissionDenied):
		return refused(s.Message() + "; give --user with a user that has the role root")
	}
	// gRPC wraps the cause of a failed dial in several layers, and has only their text.
	for _, layer := range []string{"Error while dialing: ", "authentication handshake failed: ", "error reading server preface: "} {
		if _, cause, ok := strings.Cut(s.Message(), layer); ok {
			return errors.New(strings.TrimSuffix(cause, `"`))
		}
	}
	return errors.New(s.Message())
}

// Close ends the connection.
func (c *Client) Close() {
	_ = c.Conn.Close() // It fails only if it is closed already.
}
