package rpc

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/admission"
	"github.com/hmetcd/hmetcd/internal/compat/check"
)

// kvDescription is the KV service, in which a Txn waits for room before it is
// decoded. Decoding can make it a hundred times its size, and comes before any interceptor.
func (b *budgeter) kvDescription() *grpc.ServiceDesc {
	desc := pb.KV_ServiceDesc
	desc.Methods = slices.Clone(desc.Methods)
	method := &desc.Methods[slices.IndexFunc(desc.Methods, func(m grpc.MethodDesc) bool { return m.MethodName == "Txn" })]
	handle := method.Handler
	method.Handler = func(service any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		txn := &incomingTxn{ctx: ctx, budgeter: b}
		defer func() { txn.reservation.Release() }()
		return handle(service, ctx, func(request any) error {
			txn.request = request.(proto.Message)
			err := decode(txn)
			return cmp.Or(err, txn.refusal)
		}, intercept)
	}
	return &desc
}

type incomingTxn struct {
	ctx         context.Context
	budgeter    *budgeter
	request     proto.Message
	reservation *admission.Reservation
	// refusal is not decode's error, which gRPC would turn into Internal.
	refusal error
}

func (t *incomingTxn) decode(data mem.BufferSlice) (err error) {
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	size, invalid := check.EncodedTxn(whole.ReadOnlyData(), t.budgeter.maxTxnOps)
	if t.refusal = invalid; invalid != nil {
		return nil
	}
	if size > admission.Small && t.budgeter.gatewayCallOf(t.ctx) != nil {
		size = 0 // The gateway has claimed for it.
	}
	t.reservation, invalid = t.budgeter.budget.ForRequest(t.ctx, size, func() { err = proto.Unmarshal(whole.ReadOnlyData(), t.request) })
	t.refusal = RequestRefusal(invalid)
	return err
}

// RequestRefusal is the status for an error of budget.ForRequest.
func RequestRefusal(err error) error {
	if errors.Is(err, admission.ErrTooLarge) {
		return rpctypes.ErrGRPCRequestTooLarge
	}
	return toStatus(err)
}
