package differential

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/hmetcd/hmetcd/integration/harness"
)

type kvWithToken struct {
	pb.KVClient
	token string
}

func (kv kvWithToken) Range(ctx context.Context, r *pb.RangeRequest, options ...grpc.CallOption) (*pb.RangeResponse, error) {
	return kv.KVClient.Range(metadata.AppendToOutgoingContext(ctx, "token", kv.token), r, options...)
}

func TestGatewayWithAuth(t *testing.T) {
	b := newBrowser(t)
	post := func(path, body string) harness.Page {
		t.Helper()
		return b.ask(ownHeader, http.MethodPost, "/v3"+path, body)
	}
	// "YS8=" to "ZA==" is a/ to d, and "cQ==" to "cg==" has the queues.
	for _, step := range [][2]string{
		{"enable", ""}, {"authenticate", `{"name":"root","password":"pw"}`},
		{"user/add", `{"name":"root","password":"pw"}`}, {"role/add", `{"name":"root"}`}, {"user/grant", `{"user":"root","role":"root"}`},
		{"user/add", `{"name":"<a&b>","password":"old"}`}, {"user/changepw", `{"name":"<a&b>","password":"pw"}`}, {"role/add", `{"name":"some, \"keys\""}`},
		{"role/grant", `{"name":"some, \"keys\"","perm":{"permType":"READWRITE","key":"YS8=","range_end":"ZA=="}}`},
		{"role/grant", `{"name":"some, \"keys\"","perm":{"permType":2,"key":"cQ==","range_end":"cg=="}}`},
		{"user/grant", `{"user":"<a&b>","role":"some, \"keys\""}`}, {"user/add", `{"name":"nobody","password":"pw"}`},
		{"user/get", `{"name":"<a&b>"}`}, {"role/get", `{"role":"some, \"keys\""}`}, {"user/list", ""}, {"role/list", ""},
		{"user/revoke", `{"name":"nobody","role":"root"}`}, {"role/revoke", `{"role":"none"}`}, {"role/delete", `{"role":"none"}`}, {"user/delete", `{"name":"none"}`},
		{"enable", ""}, {"authenticate", `{"name":"root","password":"wrong"}`},
	} {
		post("/auth/"+step[0], step[1])
	}
	become := func(user, header string) {
		for side, web := range b.sides {
			var answer struct{ Token string }
			page := web.Post("/v3/auth/authenticate", `{"name":"`+user+`","password":"pw"}`)
			if err := json.Unmarshal([]byte(page.Body), &answer); err != nil || answer.Token == "" {
				t.Fatalf("%s gave %s no token: %+v", web.URL, user, page)
			}
			b.identity[side] = []string{header + answer.Token}
		}
	}
	tryThings := func() {
		post("/lease/grant", `{"ID":1,"TTL":1000000}`)
		post("/kv/put", `{"key":"Yg=="}`)
		post("/kv/range", `{"key":"Yg=="}`)
		post("/auth/status", "")
		post("/auth/user/list", "")
	}
	become("root", "Authorization: ")
	post("/lease/grant", `{"ID":1,"TTL":1000000}`)
	b.leases = []*lease{{id: 1}}
	// The random requests are drawn with a look at etcd's keys.
	token := strings.TrimPrefix(b.identity[0][0], "Authorization: ")
	b.etcd.KVClient = kvWithToken{b.etcd.KVClient, token}
	for _, header := range []string{"Authorization: ", "Authorization: Bearer ", "Grpc-Metadata-Token: ", "Grpc-Metadata-Authorization: "} {
		for _, user := range []string{"root", "<a&b>", "nobody"} {
			become(user, header)
			tryThings()
			for range 10 {
				oneOf(b.run, b.put, b.get, b.txn, b.deleteRange)()
			}
		}
	}
	// A stranger's requests are valid ones: etcd would check them before it asks who is there.
	become("root", "Token: ")
	tryThings()
	b.identity = [2][]string{{"Authorization: forged.1"}, {"Authorization: forged.1"}}
	tryThings()

	for _, user := range []string{"<a&b>", "nobody"} {
		become(user, "Authorization: ")
		b.lock()
		b.call("/election/leader", &v3electionpb.LeaderRequest{Name: b.queueName()})
		for _, header := range []string{"Sec-WebSocket-Protocol: Bearer, ", "Cookie: token="} {
			become(user, header)
			f := b.open("/v3/watch", `{"create_request":{"key":"Yg=="}}`, true)
			if allowed := !strings.Contains(f.next(), "permission denied"); allowed != (user != "nobody") {
				t.Errorf("with %q, %s may watch: %v", header, user, allowed)
			}
			f.close()
		}
	}
	b.identity = [2][]string{}
	b.probe("/health")
	b.probe("/readyz")
	if b.seen["/v3/kv/put 200"] == 0 || b.seen["/v3/auth/user/list 403"] == 0 || b.seen["/v3/auth/user/list 401"] == 0 {
		t.Errorf("some outcomes never occurred: %v", b.seen)
	}
}
