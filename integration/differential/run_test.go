package differential

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// run is one seeded comparison. One request is in flight at a time, and every random choice
// depends only on the seed and on etcd's answers, so a seed replays exactly.
type run struct {
	t      *testing.T
	random *rand.Rand

	etcd    server
	members []server

	requests int
	outcomes outcomes

	revision  int64
	compacted int64
	leases    []*lease
	streams   []*streamPair
}

// server is one process, of either side.
type server struct {
	harness.Stubs
	name string
	// isEtcd asks for the deliberate differences to be applied to this server's answers. It is
	// set for the subject too when etcd stands in for it.
	isEtcd bool
}

type response interface {
	proto.Message
	GetHeader() *pb.ResponseHeader
}

func newRun(t *testing.T, seed uint64, etcd, subject *harness.Cluster) *run {
	r := &run{
		t:        t,
		random:   rand.New(rand.NewPCG(seed, 0)),
		etcd:     server{etcd.Members[0].Stubs, "etcd", true},
		outcomes: outcomes{},
		revision: 1,
	}
	for _, m := range subject.Members {
		r.members = append(r.members, server{m.Stubs, "subject " + m.Name, harness.Subject(t).IsEtcd()})
	}
	r.openStreams()
	return r
}

// anyMember draws the same amount of randomness whatever the size of the cluster.
func (r *run) anyMember() server {
	return r.members[r.random.Uint64()%uint64(len(r.members))]
}

// memberFor returns a member for a request. If etcd answers that request from local state, the
// member first catches up, since a stale answer would be no fault.
func (r *run) memberFor(local bool) server {
	member := r.anyMember()
	if local {
		r.catchUp(member)
	}
	return member
}

func (r *run) catchUp(member server) {
	if len(r.members) > 1 {
		r.lookUp(member, &pb.RangeRequest{Key: markerKey})
	}
}

// lookUp is a read that the test makes for its own purposes, and that must succeed.
func (r *run) lookUp(s server, request *pb.RangeRequest) *pb.RangeResponse {
	ctx, cancel := context.WithTimeout(r.t.Context(), harness.Timeout)
	defer cancel()
	found, err := s.Range(ctx, request)
	if err != nil {
		r.fail(request, "%s failed a valid read: %v", s.name, err)
	}
	return found
}

// exchange has send put the request to etcd and to the member, and ends the test unless the two
// agree. It returns their answer, which is nil if that is an error.
func exchange[R response](r *run, rpc string, request proto.Message, member server, send func(context.Context, server) (R, error)) R {
	r.requests++
	ctx, cancel := context.WithTimeout(r.t.Context(), harness.Timeout)
	defer cancel()
	want, wantErr := send(ctx, r.etcd)
	got, gotErr := send(ctx, member)
	if wantErr != nil || gotErr != nil {
		if describeError(wantErr) != describeError(gotErr) {
			r.fail(request, "%s:\n  etcd: %s\n  %s: %s", rpc, describeError(wantErr), member.name, describeError(gotErr))
		}
		r.outcomes.note(rpc + ": " + numbers.ReplaceAllString(status.Convert(wantErr).Message(), "N"))
		var none R
		return none
	}
	r.anonymize(r.etcd, request, want)
	r.anonymize(member, request, got)
	r.requireEqual(member, request, want, got)
	r.revision = want.GetHeader().Revision
	return want
}

var numbers = regexp.MustCompile(`\d+`)

func describeError(err error) string {
	if err == nil {
		return "no error"
	}
	s := status.Convert(err)
	return fmt.Sprintf("%v %q", s.Code(), s.Message())
}

func (r *run) anonymize(s server, request proto.Message, answer response) {
	if !harness.Anonymize(answer.GetHeader()) {
		r.fail(request, "%s left the cluster, member or term out of the header of {%s}", s.name, brief(answer))
	}
}

func (r *run) requireEqual(member server, request, want, got proto.Message) {
	if !proto.Equal(want, got) {
		r.fail(request, "answers differ (- etcd, + %s):\n%.4000s", member.name, cmp.Diff(want, got, protocmp.Transform()))
	}
}

func (r *run) fail(request proto.Message, format string, args ...any) {
	r.t.Fatalf("request %d, at revision %d, compacted at %d: %T{%s}\n%s",
		r.requests, r.revision, r.compacted, request, brief(request), fmt.Sprintf(format, args...))
}

var longStrings = regexp.MustCompile(`(:\s*"(?:[^"\\]|\\.){40})(?:[^"\\]|\\.){20,}((?:[^"\\]|\\.){8}")`)

// brief prints a message without the middles of its long keys and values.
func brief(m proto.Message) string {
	return fmt.Sprintf("%.4000s", longStrings.ReplaceAllString(prototext.MarshalOptions{}.Format(m), "$1...$2"))
}

// compareEverything finds damage that no random read happened to see.
func (r *run) compareEverything() {
	request := &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}}
	for _, member := range r.members {
		r.sendRange(member, request)
	}
}
