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

// kvDescription returns the description of the KV service, changed so that a Txn waits for memory
// before it is decoded. Decoding can make a Txn a hundred times larger, and gRPC decodes before it
// runs any interceptor.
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

// incomingTxn is what the codec is given to decode a Txn into. It holds the reservation for the
// decoded request until the call ends.
type incomingTxn struct {
	ctx         context.Context
	budgeter    *budgeter
	request     proto.Message
	reservation *admission.Reservation
	// refusal is why the request was not decoded. It is kept apart from decode's error, which gRPC
	// would report with the code Internal.
	refusal error
}

func (t *incomingTxn) decode(data mem.BufferSlice) (err error) {
	whole := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	size, invalid := check.EncodedTxn(whole.ReadOnlyData(), t.budgeter.maxTxnOps)
	t.refusal = invalid
	if invalid != nil {
		return nil
	}
	if size > admission.Small && t.budgeter.gatewayCallOf(t.ctx) != nil {
		size = 0 // The gateway has reserved its memory already.
	}
	t.reservation, invalid = t.budgeter.budget.ForRequest(t.ctx, size, func() { err = proto.Unmarshal(whole.ReadOnlyData(), t.request) })
	t.refusal = RequestRefusal(invalid)
	return err
}

// RequestRefusal returns the gRPC status for an error of Budget.ForRequest.
func RequestRefusal(err error) error {
	if errors.Is(err, admission.ErrTooLarge) {
		return rpctypes.ErrGRPCRequestTooLarge
	}
	return toStatus(err)
}
