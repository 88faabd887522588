package relay

import (
	"context"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/admission"
)

// gatewayCall is a Call as the gateway and the gRPC server use it.
type gatewayCall struct {
	*Call
	// served is the context that the gRPC handler gets.
	served         context.Context
	hangUps, dones int
}

func open(ctx context.Context, calls *Calls) *gatewayCall {
	c := &gatewayCall{}
	ctx, c.Call = calls.Open(ctx, func() { c.hangUps++ })
	md, _ := metadata.FromOutgoingContext(ctx)
	c.served = metadata.NewIncomingContext(ctx, md)
	return c
}

func (c *gatewayCall) offer(response proto.Message) proto.Message {
	_, reservation := admission.New(admission.Limits{}).ForCall(c.served)
	return c.Offer(response, reservation, func() { c.dones++ })
}

func TestAHandlerFindsItsOwnCallWhateverTheClientsHeadersSay(t *testing.T) {
	var calls Calls
	first := open(t.Context(), &calls)
	second := open(metadata.AppendToOutgoingContext(t.Context(), callKey, first.name, "token", "t"), &calls)
	if calls.Find(first.served) != first.Call || calls.Find(second.served) != second.Call {
		t.Error("a handler found another call than its own")
	}
	if got := metadata.ValueFromIncomingContext(second.served, "token"); !slices.Equal(got, []string{"t"}) {
		t.Errorf("the other metadata became %v", got)
	}
	second.Close()
	if calls.Find(second.served) != nil {
		t.Error("a closed call's handler found a call")
	}
}

func TestOnlyTheEmptyResponseStandsForTheOfferedOne(t *testing.T) {
	c := open(t.Context(), new(Calls))
	large := &pb.RangeResponse{Count: 1}
	standIn := c.offer(large)
	if !proto.Equal(standIn, &pb.RangeResponse{}) {
		t.Fatalf("the stand-in is a %T with %v", standIn, standIn)
	}
	// A small response that was sent earlier may still be on its way.
	if got, _ := c.Take(&pb.RangeResponse{Count: 2}); got != nil {
		t.Errorf("a real response was replaced by %v", got)
	}
	got, tracker := c.Take(standIn)
	if again, _ := c.Take(standIn); got != large || again != nil || c.dones != 0 {
		t.Errorf("took %v and then %v, and was done %d times", got, again, c.dones)
	}
	tracker.Finish()
	c.Close()
	if c.dones != 1 {
		t.Errorf("done was called %d times", c.dones)
	}
}

func TestAResponseThatNobodyWillTakeIsDone(t *testing.T) {
	closed := func(c *gatewayCall) { c.Close() }
	dropped := func(c *gatewayCall) { c.drop() }
	offered := func(c *gatewayCall) { c.offer(&pb.RangeResponse{Count: 1}) }
	for name, test := range map[string]struct {
		steps   []func(*gatewayCall)
		hangUps int
	}{
		"closed before the offer":  {[]func(*gatewayCall){closed, dropped, offered}, 0},
		"closed after the offer":   {[]func(*gatewayCall){offered, closed, dropped}, 0},
		"dropped before the offer": {[]func(*gatewayCall){dropped, dropped, offered}, 1},
	} {
		c := open(t.Context(), new(Calls))
		for _, step := range test.steps {
			step(c)
		}
		if got, _ := c.Take(&pb.RangeResponse{}); got != nil || c.dones != 1 || c.hangUps != test.hangUps {
			t.Errorf("%s: kept %v, was done %d times, and hung up %d times", name, got, c.dones, c.hangUps)
		}
	}
}
