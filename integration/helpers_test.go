package integration

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// firstWrite is the revision of a new store's first change.
const firstWrite = 2

// zero, as both a key and a range end, means every key.
var zero = []byte{0}

func TestMain(m *testing.M) { harness.Main(m) }

// start makes the test parallel and gives it a cluster of its own.
func start(t *testing.T, size int, flags ...string) *harness.Cluster {
	t.Helper()
	t.Parallel()
	return harness.Start(t, harness.Subject(t), size, flags...)
}

func put(t *testing.T, m *harness.Member, key, value string) (revision int64) {
	t.Helper()
	response, err := m.Put(harness.Context(t), &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
	harness.Check(t, "putting "+key+" on "+m.Name, err)
	return response.Header.Revision
}

func read(t *testing.T, m *harness.Member, request *pb.RangeRequest) *pb.RangeResponse {
	t.Helper()
	response, err := m.Range(harness.Context(t), request)
	harness.Check(t, "reading on "+m.Name, err)
	return response
}

// get returns nil for a missing key.
func get(t *testing.T, m *harness.Member, key string) *mvccpb.KeyValue {
	t.Helper()
	if kvs := read(t, m, &pb.RangeRequest{Key: []byte(key)}).Kvs; len(kvs) > 0 {
		return kvs[0]
	}
	return nil
}

func revisionOf(t *testing.T, m *harness.Member) int64 {
	t.Helper()
	return read(t, m, &pb.RangeRequest{Key: zero}).Header.Revision
}

func grant(t *testing.T, m *harness.Member, ttl int64) (id int64) {
	t.Helper()
	response, err := m.LeaseGrant(harness.Context(t), &pb.LeaseGrantRequest{TTL: ttl})
	harness.Check(t, "granting a lease on "+m.Name, err)
	return response.ID
}

// attach puts the keys under a lease, in one revision.
func attach(t *testing.T, m *harness.Member, lease int64, keys ...string) (revision int64) {
	t.Helper()
	request := &pb.TxnRequest{}
	for _, key := range keys {
		request.Success = append(request.Success, harness.PutOp(&pb.PutRequest{Key: []byte(key), Lease: lease}))
	}
	response, err := m.Txn(harness.Context(t), request)
	harness.Check(t, "attaching keys to a lease on "+m.Name, err)
	return response.Header.Revision
}

func timeToLive(t *testing.T, m *harness.Member, lease int64) *pb.LeaseTimeToLiveResponse {
	t.Helper()
	response, err := m.LeaseTimeToLive(harness.Context(t), &pb.LeaseTimeToLiveRequest{ID: lease, Keys: true})
	harness.Check(t, "asking "+m.Name+" about a lease", err)
	return response
}

func compact(t *testing.T, m *harness.Member, revision int64) {
	t.Helper()
	_, err := m.Compact(harness.Context(t), &pb.CompactionRequest{Revision: revision, Physical: true})
	harness.Check(t, "compacting on "+m.Name, err)
}

// openWatch returns a new stream whose one watch has been created.
func openWatch(t *testing.T, client pb.WatchClient, request *pb.WatchCreateRequest) pb.Watch_WatchClient {
	t.Helper()
	stream, err := client.Watch(harness.Context(t))
	harness.Check(t, "opening a watch stream", err)
	createWatch(t, stream, request)
	return stream
}

func createWatch(t *testing.T, stream pb.Watch_WatchClient, request *pb.WatchCreateRequest) {
	t.Helper()
	harness.Check(t, "creating a watch", stream.Send(harness.CreateWatch(request)))
	response, err := stream.Recv()
	harness.Check(t, "creating a watch", err)
	if !response.Created || response.Canceled {
		t.Fatalf("creating a watch: got %v", response)
	}
}

// eventsThrough receives until it has the events of a revision.
func eventsThrough(t *testing.T, stream pb.Watch_WatchClient, revision int64) []*mvccpb.Event {
	t.Helper()
	var events []*mvccpb.Event
	for len(events) == 0 || events[len(events)-1].Kv.ModRevision < revision {
		response, err := stream.Recv()
		if err != nil || response.Canceled {
			t.Fatalf("watching up to revision %d, after %d events: got %v, error %v", revision, len(events), response, err)
		}
		events = append(events, response.Events...)
	}
	return events
}

// history returns every event that the member has, from the first write to now.
func history(t *testing.T, m *harness.Member) []*mvccpb.Event {
	t.Helper()
	now := revisionOf(t, m)
	stream := openWatch(t, m, &pb.WatchCreateRequest{Key: zero, RangeEnd: zero, StartRevision: firstWrite, PrevKv: true})
	return eventsThrough(t, stream, now)
}

func wantEqual[V any](t *testing.T, what string, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Fatalf("%s (- want, + got):\n%.4000s", what, diff)
	}
}

// wantError requires the code and the exact message, by which clients recognise an error.
func wantError(t *testing.T, doing string, got, want error) {
	t.Helper()
	if g, w := status.Convert(got), status.Convert(want); g.Code() != w.Code() || g.Message() != w.Message() {
		t.Errorf("%s: got error %v, want %v", doing, got, want)
	}
}

func wantCode(t *testing.T, doing string, got error, want codes.Code) {
	t.Helper()
	if status.Code(got) != want {
		t.Errorf("%s: got error %v, want code %v", doing, got, want)
	}
}
