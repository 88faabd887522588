package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func TestLargeResponsesPassTheGatewayWhole(t *testing.T) {
	t.Parallel()
	m := harness.Start(t, harness.Subject(t), 1).Members[0]
	web := m.Web()
	const everything = `"key":"AA==","range_end":"AA=="`
	create := `{"create_request":{` + everything + `,"start_revision":2}}`
	posted, socket := web.Stream("/v3/watch", strings.NewReader(create)), web.Socket("/v3/watch")
	socket.Send(create)
	// Large responses, which go by the relay, must keep their places among the small ones.
	for i, size := range []int{10, 1 << 20, 10, 10, 40 << 10, 20 << 10, 20 << 10, 10} {
		_, err := m.Put(harness.Context(t), &pb.PutRequest{Key: fmt.Append(nil, i), Value: bytes.Repeat([]byte{byte(i)}, size)})
		harness.Check(t, "putting a key", err)
	}
	want, err := m.Range(harness.Context(t), &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	harness.Check(t, "reading over gRPC", err)

	got := &pb.RangeResponse{}
	harness.Check(t, "reading over HTTP", protojson.Unmarshal([]byte(web.Post("/v3/kv/range", "{"+everything+"}").Body), got))
	if !proto.Equal(got, want) {
		t.Errorf("the range is %.300v", got)
	}
	for _, lines := range []harness.Lines{posted, socket.Lines} {
		for rest := want.Kvs; len(rest) > 0; {
			line, err := lines.Next()
			harness.Check(t, "reading a watch", err)
			var wrapped struct{ Result json.RawMessage }
			response := &pb.WatchResponse{}
			harness.Check(t, "unwrapping a response", json.Unmarshal([]byte(line), &wrapped))
			harness.Check(t, "decoding a response", protojson.Unmarshal(wrapped.Result, response))
			if response.Header == nil {
				t.Fatalf("got %.300s", line)
			}
			for _, e := range response.Events {
				if !proto.Equal(e.Kv, rest[0]) {
					t.Fatalf("got %.100v, want %.100v", e.Kv, rest[0])
				}
				rest = rest[1:]
			}
		}
	}
}
