package regionservice

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// fake is both the server and the member. It keeps the service that is
// registered, and fails each split with err.
type fake struct {
	Regions
	service regionpb.RegionsServer
	err     error
	added   [][]string
}

func newFake(err error) *fake {
	f := &fake{err: err}
	Register(f, f)
	return f
}

func (f *fake) RegisterRootService(_ *grpc.ServiceDesc, impl any) {
	f.service = impl.(regionpb.RegionsServer)
}

func (f *fake) RunLongCall(ctx context.Context, call func(context.Context) error) error {
	return call(ctx)
}

func (f *fake) Split(context.Context, []byte) error { return f.err }

func (f *fake) AddStore(_ context.Context, _ string, peerURLs []string) (raftimpl.NodeID, error) {
	f.added = append(f.added, peerURLs)
	return 7, nil
}

func TestErrorsOfThePlacementDriverBecomeStatuses(t *testing.T) {
	for cause, want := range map[error]string{
		multiregion.Refusal("why"): "FailedPrecondition why",
		multiregion.ErrInterrupted: "Unavailable hmetcd: a change of leader",
	} {
		response, err := newFake(fmt.Errorf("wrapped: %w", cause)).service.Split(t.Context(), &regionpb.SplitRequest{})
		s := status.Convert(err)
		if got := s.Code().String() + " " + s.Message(); response != nil || !strings.HasPrefix(got, want) {
			t.Errorf("%v: got %v and %s, want %s", cause, response, got, want)
		}
	}
}

func TestAStoresURLsAreSortedAndRepeatsDropped(t *testing.T) {
	f := newFake(nil)
	response, err := f.service.AddStore(t.Context(), &regionpb.AddStoreRequest{Name: "s", PeerUrls: []string{"http://b:1", " http://a:1", "http://b:1"}})
	if err != nil || response.Id != 7 || !slices.Equal(f.added[0], []string{"http://a:1", "http://b:1"}) {
		t.Errorf("got %v and %v, after adding %v", response, err, f.added)
	}
}

func TestAnInvalidStoreDoesNotReachTheMember(t *testing.T) {
	good := []string{"http://a:1"}
	for name, request := range map[string]*regionpb.AddStoreRequest{
		"no name":     {PeerUrls: good},
		"a long name": {Name: strings.Repeat("n", maxStoreNameBytes+1), PeerUrls: good},
		"no URL":      {Name: "s"},
		"no port":     {Name: "s", PeerUrls: []string{"http://a"}},
		"long URLs":   {Name: "s", PeerUrls: slices.Repeat(good, maxStoreURLBytes)},
	} {
		f := newFake(nil)
		if _, err := f.service.AddStore(t.Context(), request); status.Code(err) != codes.InvalidArgument || f.added != nil {
			t.Errorf("%s: got %v, after adding %v", name, err, f.added)
		}
	}
}
