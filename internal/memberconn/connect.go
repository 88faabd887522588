// Package memberconn opens a client connection to whichever of a cluster's members
// answers first, with TLS and a login. The commands use it, and so does a store
// to join its cluster. It never repeats a call, so a caller's operation is asked
// for once at most.
package memberconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/compat/certs"
	"github.com/hmetcd/hmetcd/internal/compat/config"
)

// ErrNoAnswer says that no endpoint gave a usable answer. The error that wraps
// it says what went wrong at each.
var ErrNoAnswer = errors.New("no member answers")

// Connect returns a connection to a member that serves clients and has a
// quorum. Any user may connect.
func Connect(ctx context.Context, endpoints config.URLs, as config.Client) (*grpc.ClientConn, error) {
	conn, _, err := firstToAnswer(ctx, endpoints, as, func(ctx context.Context, conn *grpc.ClientConn) (*pb.MemberListResponse, error) {
		return pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
	})
	return conn, err
}

// ConnectAsRoot returns a connection to a member that can reach the placement
// driver, with the cluster's nodes as that member listed them. While auth is on,
// the user must have the role root.
func ConnectAsRoot(ctx context.Context, endpoints config.URLs, as config.Client) (*grpc.ClientConn, *regionpb.ListNodesResponse, error) {
	conn, nodes, err := firstToAnswer(ctx, endpoints, as, func(ctx context.Context, conn *grpc.ClientConn) (*regionpb.ListNodesResponse, error) {
		return regionpb.NewRegionsClient(conn).ListNodes(ctx, &regionpb.ListNodesRequest{})
	})
	if errors.As(err, new(denial)) && !errors.Is(err, errNoUser) {
		err = fmt.Errorf("%w; give --user with a user that has the role root", err)
	}
	return conn, nodes, err
}

// probe is the first call on a connection, whose answer shows that the member
// is usable. It must change nothing, because every endpoint receives it.
type probe[Answer any] func(context.Context, *grpc.ClientConn) (*Answer, error)

// attempt is the result of probing one endpoint. conn is open unless err is set.
type attempt[Answer any] struct {
	conn   *grpc.ClientConn
	answer *Answer
	err    error
}

// firstToAnswer probes all endpoints at once and keeps the first that answers,
// so that a member that is down, frozen or cut off from the leader costs no time.
// If none answers but one denied the user, that denial is the error.
func firstToAnswer[Answer any](ctx context.Context, endpoints config.URLs, as config.Client, ask probe[Answer]) (*grpc.ClientConn, *Answer, error) {
	secure, err := certs.ForCommand(as)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	attempts := make(chan attempt[Answer])
	for _, u := range endpoints {
		go func() { attempts <- try(ctx, u, secure, as, ask) }()
	}

	var first attempt[Answer]
	var failures []string
	var denied error
	for range endpoints {
		switch a := <-attempts; {
		case a.err != nil:
			failures = append(failures, a.err.Error())
			if errors.As(a.err, new(denial)) {
				denied = a.err
			}
		case first.conn != nil:
			_ = a.conn.Close() // It fails only if it is closed already.
		default:
			first = a
			cancel()
		}
	}
	switch {
	case first.conn != nil:
		return first.conn, first.answer, nil
	case denied != nil:
		return nil, nil, denied
	}
	slices.Sort(failures)
	return nil, nil, fmt.Errorf("%w (%s)", ErrNoAnswer, strings.Join(failures, "; "))
}

func try[Answer any](ctx context.Context, u *url.URL, secure *tls.Config, as config.Client, ask probe[Answer]) attempt[Answer] {
	_, address := config.Address(u)
	conn, err := dial(u, secure, &login{as: as})
	if err != nil {
		return attempt[Answer]{err: fmt.Errorf("%s: %w", address, err)}
	}
	answer, err := ask(ctx, conn)
	if err != nil {
		_ = conn.Close() // It fails only if it is closed already.
		return attempt[Answer]{err: fmt.Errorf("%s: %w", address, explain(err))}
	}
	return attempt[Answer]{conn: conn, answer: answer}
}

// denial is the answer of a member that is up, and will not serve this user.
type denial string

func (d denial) Error() string { return string(d) }

const errNoUser denial = "auth is on; give --user"

// explain turns a probe's gRPC status into words that an operator can act on.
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
		return errNoUser
	case errors.Is(known, rpctypes.ErrAuthFailed), errors.Is(known, rpctypes.ErrPermissionDenied):
		return denial(s.Message())
	}
	// gRPC wraps the cause of a failed dial in several layers, and has only their text.
	for _, layer := range []string{"Error while dialing: ", "authentication handshake failed: ", "error reading server preface: "} {
		if _, cause, ok := strings.Cut(s.Message(), layer); ok {
			return errors.New(strings.TrimSuffix(cause, `"`))
		}
	}
	return errors.New(s.Message())
}
