package integration

import (
	"bytes"
	"fmt"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// Nothing here is timed: a server that waited for the idle stream would wait for ever.
func TestIdleWatcherDelaysNobodyAndMissesNothing(t *testing.T) {
	const (
		writes      = 1500
		valueBytes  = 16 << 10
		windowBytes = 64 << 10
	)
	m := start(t, 1).Members[0]
	// A fixed window keeps the client's transport from buffering on the idle stream's behalf.
	shared := harness.Dial(t, m.ClientAddress, grpc.WithStaticStreamWindowSize(windowBytes))
	request := &pb.WatchCreateRequest{Key: []byte("key/"), RangeEnd: []byte("key0")}
	idle, busy := openWatch(t, shared, request), openWatch(t, shared, request)

	value := func(i int) []byte { return bytes.Repeat(fmt.Appendf(nil, "%08d", i), valueBytes/8) }
	expect := func(stream pb.Watch_WatchClient, from, to int) {
		events := eventsThrough(t, stream, int64(firstWrite+to-1))
		wantEqual(t, "number of events", len(events), to-from)
		for i, event := range events {
			if event.Kv.ModRevision != int64(firstWrite+from+i) || !bytes.Equal(event.Kv.Value, value(from+i)) {
				t.Fatalf("event %d has revision %d and value %.8q...", from+i, event.Kv.ModRevision, event.Kv.Value)
			}
		}
	}
	for i := range writes {
		put(t, m, fmt.Sprintf("key/%d", i%100), string(value(i)))
		expect(busy, i, i+1)
	}
	expect(idle, 0, writes)

	put(t, m, "key/last", string(value(writes)))
	expect(idle, writes, writes+1)
}
