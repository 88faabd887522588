package web

import (
	"fmt"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/genproto/googleapis/api/annotations"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/hmetcd/hmetcd/internal/compat/coordination/electionpb"
	"github.com/hmetcd/hmetcd/internal/compat/coordination/lockpb"
)

// route is a gRPC method that the gateway serves.
type route struct {
	// method is as gRPC spells it: /package.Service/Method.
	method                            string
	request, response                 protoreflect.MessageType
	streamsRequests, streamsResponses bool
}

// routes maps each of the gateway's paths to its method. etcd's main services declare their paths
// in annotations. Lock and Election have /v3/service/method.
func routes() map[string]route {
	all := map[string]route{}
	for _, m := range methods(pb.File_rpc_proto) {
		rule, _ := proto.GetExtension(m.Options(), annotations.E_Http).(*annotations.HttpRule)
		for _, binding := range append([]*annotations.HttpRule{rule}, rule.GetAdditionalBindings()...) {
			if path := binding.GetPost(); path != "" {
				all[path] = routeTo(m)
			}
		}
	}
	for _, m := range methods(lockpb.File_internal_compat_coordination_lockpb_lock_proto, electionpb.File_internal_compat_coordination_electionpb_election_proto) {
		all[strings.ToLower(fmt.Sprintf("%s%s/%s", gatewayPrefix, m.Parent().Name(), m.Name()))] = routeTo(m)
	}
	return all
}

func methods(files ...protoreflect.FileDescriptor) (all []protoreflect.MethodDescriptor) {
	for _, file := range files {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				all = append(all, methods.Get(j))
			}
		}
	}
	return all
}

func routeTo(m protoreflect.MethodDescriptor) route {
	return route{
		method:           fmt.Sprintf("/%s/%s", m.Parent().FullName(), m.Name()),
		request:          messageType(m.Input()),
		response:         messageType(m.Output()),
		streamsRequests:  m.IsStreamingClient(),
		streamsResponses: m.IsStreamingServer(),
	}
}

func messageType(d protoreflect.MessageDescriptor) protoreflect.MessageType {
	t, err := protoregistry.GlobalTypes.FindMessageByName(d.FullName())
	if err != nil {
		panic(fmt.Sprintf("%s is not linked in: %v", d.FullName(), err))
	}
	return t
}
