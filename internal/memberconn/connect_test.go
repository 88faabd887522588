package memberconn

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/compat/config"
)

// member has auth on. Every user's password is "secret", and a token is its user's name.
type member struct {
	pb.UnimplementedAuthServer
	pb.UnimplementedClusterServer
	regionpb.UnimplementedRegionsServer
}

func (member) Authenticate(_ context.Context, r *pb.AuthenticateRequest) (*pb.AuthenticateResponse, error) {
	if r.Password != "secret" {
		return nil, rpctypes.ErrGRPCAuthFailed
	}
	return &pb.AuthenticateResponse{Token: r.Name}, nil
}

func (member) MemberList(ctx context.Context, _ *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	if metadata.ValueFromIncomingContext(ctx, rpctypes.TokenFieldNameGRPC) == nil {
		return nil, rpctypes.ErrGRPCUserEmpty
	}
	return &pb.MemberListResponse{}, nil
}

func (m member) ListNodes(ctx context.Context, _ *regionpb.ListNodesRequest) (*regionpb.ListNodesResponse, error) {
	if _, err := m.MemberList(ctx, nil); err != nil {
		return nil, err
	}
	if !slices.Contains(metadata.ValueFromIncomingContext(ctx, rpctypes.TokenFieldNameGRPC), "root") {
		return nil, rpctypes.ErrGRPCPermissionDenied
	}
	return &regionpb.ListNodesResponse{ClusterId: 7}, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// listen returns a listener that answers nothing unless it is served.
func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func serveMember(t *testing.T) string {
	l, server := listen(t), grpc.NewServer()
	pb.RegisterAuthServer(server, member{})
	pb.RegisterClusterServer(server, member{})
	regionpb.RegisterRegionsServer(server, member{})
	go func() { _ = server.Serve(l) }()
	t.Cleanup(server.Stop)
	return l.Addr().String()
}

func endpoints(t *testing.T, addresses ...string) config.URLs {
	urls, err := config.Endpoints(strings.Join(addresses, ","), false)
	must(t, err)
	return urls
}

func missingSocket(t *testing.T) string {
	t.Chdir(t.TempDir()) // A socket's path must be short.
	return "unix://missing"
}

func TestTheMemberThatAnswersIsChosen(t *testing.T) {
	all := endpoints(t, listen(t).Addr().String(), missingSocket(t), serveMember(t))
	conn, cluster, err := ConnectAsRoot(t.Context(), all, config.Client{User: "root:secret"})
	must(t, err)
	// The token goes with later calls too.
	_, err = pb.NewClusterClient(conn).MemberList(t.Context(), &pb.MemberListRequest{})
	must(t, errors.Join(err, conn.Close()))
	if cluster.ClusterId != 7 {
		t.Errorf("got %v", cluster)
	}
}

func TestNoAnswerSaysWhatWentWrong(t *testing.T) {
	_, err := Connect(t.Context(), endpoints(t, missingSocket(t)), config.Client{})
	if !errors.Is(err, ErrNoAnswer) || !strings.Contains(err.Error(), "(missing: dial unix missing: connect: no such file") {
		t.Errorf("got %v", err)
	}
}

func TestADenialIsReportedBeforeOtherFailures(t *testing.T) {
	const needsRoot = "; give --user with a user that has the role root"
	all := endpoints(t, missingSocket(t), serveMember(t))
	for _, c := range []struct{ user, want, wantAsRoot string }{
		{"", "auth is on; give --user", "auth is on; give --user"},
		{"app:wrong", "invalid user ID or password", "invalid user ID or password" + needsRoot},
		{"app:secret", "", "permission denied" + needsRoot},
	} {
		conn, err := Connect(t.Context(), all, config.Client{User: c.user})
		if c.want == "" {
			must(t, err)
			must(t, conn.Close())
		} else if err == nil || !strings.HasSuffix(err.Error(), c.want) {
			t.Errorf("as %q: got %v, want %q", c.user, err, c.want)
		}
		_, _, err = ConnectAsRoot(t.Context(), all, config.Client{User: c.user})
		if err == nil || !strings.HasSuffix(err.Error(), c.wantAsRoot) {
			t.Errorf("as %q, where root is needed: got %v, want %q", c.user, err, c.wantAsRoot)
		}
	}
}
