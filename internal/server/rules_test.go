package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/rpc"
)

// All other methods refuse these callers, so a new one does until it is listed here.
var (
	openToStrangers = []string{"Auth.Authenticate", "Health.Check", "Health.List", "Health.Watch"}
	openToAnonymous = append([]string{"Auth.AuthStatus"}, openToStrangers...)
	openToAnyUser   = append([]string{"Cluster.MemberList", "Maintenance.Status", "Lease.LeaseGrant"}, openToAnonymous...)
)

// requests are those that need more than anyRequest to get as far as a key.
var requests = map[string]string{
	"KV.Txn":            `{"success": [{"requestRange": {"key": "root"}}]}`,
	"Watch.Watch":       `{"createRequest": {"key": "root"}}`,
	"Lease.LeaseGrant":  `{"TTL": 60}`,
	"Maintenance.Alarm": `{"action": "ACTIVATE", "alarm": "NOSPACE"}`,
	"Auth.Authenticate": `{"name": "root", "password": "secret"}`,
}

const anyRequest = `{"key": "root", "name": "root", "role": "root", "ID": 1, "keys": true, "leader": {"key": "root"}}`

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serveForgotten serves a member with a service that has no rule.
func serveForgotten(t *testing.T, member *Server) *grpc.ClientConn {
	api := rpc.NewServer(rpcMember(member.member, admission.New(member.limits)), member.config)
	api.RegisterService(&grpc.ServiceDesc{ServiceName: "test.Forgotten", Streams: []grpc.StreamDesc{{
		StreamName: "Call", Handler: func(_ any, s grpc.ServerStream) error { return s.SendMsg(&pb.StatusResponse{}) },
	}}}, nil)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	go func() { _ = api.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	t.Cleanup(func() {
		check(t, conn.Close())
		api.Shutdown(t.Context())
	})
	return conn
}

func startMember(t *testing.T) (*Server, *services) {
	t.Chdir(t.TempDir()) // A socket's path must be short.
	clients, peers := "unix://clients:0", "unix://peers:0"
	c, err := config.Parse(map[string]string{
		"data-dir": "data", "bcrypt-cost": "4", "initial-cluster": "default=" + peers,
		"listen-client-urls": clients, "advertise-client-urls": clients, "listen-peer-urls": peers, "initial-advertise-peer-urls": peers,
	})
	check(t, err)
	server, err := Start(t.Context(), c, slog.New(slog.DiscardHandler))
	check(t, err)
	s, err := startServices(server.member, server.ports, server.limits, c, server.log)
	check(t, err)
	t.Cleanup(func() {
		s.stop(t.Context())
		check(t, server.member.Close())
		server.ports.Close()
	})
	<-server.member.Ready()
	s.serveClients()
	return server, s
}

// attempt returns the error that comes in place of a call's first response.
func attempt(ctx context.Context, conn *grpc.ClientConn, method string, request proto.Message) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	if watch := (&pb.WatchResponse{}); method == pb.Watch_Watch_FullMethodName {
		err = cmp.Or(stream.SendMsg(request), stream.RecvMsg(watch))
		if watch.Canceled {
			err = errors.New(watch.CancelReason)
		}
		return err
	}
	return cmp.Or(stream.SendMsg(request), stream.RecvMsg(&pb.AuthEnableRequest{}))
}

func TestEveryMethodIsDeniedUnlessARuleAllowsIt(t *testing.T) {
	server, s := startMember(t)
	ctx, conn, forgotten := t.Context(), s.gateway, serveForgotten(t, server)
	check(t, attempt(ctx, forgotten, "/test.Forgotten/Call", &pb.StatusRequest{}))
	for _, step := range []struct {
		method  string
		request proto.Message
	}{
		{pb.Lease_LeaseGrant_FullMethodName, &pb.LeaseGrantRequest{ID: 1, TTL: 1000}},
		{pb.KV_Put_FullMethodName, &pb.PutRequest{Key: []byte("leased"), Lease: 1}},
		{pb.Auth_UserAdd_FullMethodName, &pb.AuthUserAddRequest{Name: "nobody", Password: "secret"}},
		{pb.Auth_UserAdd_FullMethodName, &pb.AuthUserAddRequest{Name: "root", Password: "secret"}},
		{pb.Auth_UserGrantRole_FullMethodName, &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"}},
		{pb.Auth_AuthEnable_FullMethodName, &pb.AuthEnableRequest{}},
	} {
		check(t, attempt(ctx, conn, step.method, step.request))
	}
	as := func(user string) context.Context {
		granted, err := pb.NewAuthClient(conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: user, Password: "secret"})
		check(t, err)
		return metadata.AppendToOutgoingContext(ctx, "token", granted.Token)
	}
	callers := []struct {
		ctx     context.Context
		open    []string
		refusal string
	}{
		{metadata.AppendToOutgoingContext(ctx, "token", "forged"), openToStrangers, "etcdserver: invalid auth token"},
		// A method with no rule would say "permission denied" here.
		{ctx, openToAnonymous, "etcdserver: user name is empty"},
		{as("nobody"), openToAnyUser, "etcdserver: permission denied"},
	}
	walked := 0
	for service, info := range s.api.Services() {
		for _, method := range info.Methods {
			walked++
			found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + method.Name))
			check(t, err)
			name, request := string(found.Parent().Name())+"."+method.Name, dynamicpb.NewMessage(found.(protoreflect.MethodDescriptor).Input())
			check(t, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(cmp.Or(requests[name], anyRequest)), request))
			for _, c := range callers {
				err := attempt(c.ctx, conn, "/"+service+"/"+method.Name, request)
				if open := slices.Contains(c.open, name); open && err != nil || !open && (err == nil || !strings.HasSuffix(err.Error(), c.refusal)) {
					t.Errorf("%s, which is open: %v, answered %v to a caller whom others tell %q", name, open, err, c.refusal)
				}
			}
		}
	}
	if walked < 59 {
		t.Errorf("only %d methods are registered", walked)
	}
	if err := attempt(as("root"), forgotten, "/test.Forgotten/Call", &pb.StatusRequest{}); err == nil || !strings.HasSuffix(err.Error(), "permission denied") {
		t.Errorf("a method with no rule answered %v to root", err)
	}
}
