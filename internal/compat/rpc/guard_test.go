package rpc

import (
	"context"
	"errors"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

func TestWhatALearnerServes(t *testing.T) {
	withRig(t, nil, func(t *testing.T, r rig) {
		r.learner.Store(true)
		r.onCall(func(context.Context, proto.Message) error { return rpctypes.ErrGRPCCorrupt })
		var served []string
		for service, info := range r.server.Services() {
			for _, method := range info.Methods {
				name := "/" + service + "/" + method.Name
				stream, err := r.conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, name)
				wantStatus(t, err, nil)
				wantStatus(t, stream.SendMsg(&emptypb.Empty{}), nil)
				if err := stream.RecvMsg(&emptypb.Empty{}); !errors.Is(err, rpctypes.ErrGRPCNotSupportedForLearner) {
					wantStatus(t, err, rpctypes.ErrGRPCCorrupt)
					served = append(served, method.Name)
				}
			}
		}
		slices.Sort(served)
		if !slices.Equal(served, []string{"Snapshot", "Status"}) {
			t.Fatalf("a learner serves %v", served)
		}
		_, err := pb.NewKVClient(r.conn).Range(t.Context(), &pb.RangeRequest{Key: []byte("a"), Serializable: true})
		wantStatus(t, err, rpctypes.ErrGRPCCorrupt)
	})
}
