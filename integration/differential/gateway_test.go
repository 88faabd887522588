package differential

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// gatewayShare is how many times fewer requests the gateway gets than gRPC, which tests their meaning.
const gatewayShare = 4

// browser compares the text of HTTP answers. Its run supplies the random requests.
type browser struct {
	*run
	// sides are etcd and then the subject.
	sides [2]harness.Web
	// identity is each side's headers that say who is asking.
	identity [2][]string
	seen     map[string]int
}

func newBrowser(t *testing.T, flags ...string) *browser {
	t.Parallel()
	seed := setting(t, "HMETCD_SEED", rand.Uint64N(1_000_000_000))
	t.Logf("replay with HMETCD_SEED=%d", seed)
	flags = append(flags, "--bcrypt-cost=4")
	etcd := harness.Start(t, harness.Etcd(t), 1, append(flags, "--unsafe-no-fsync=true", "--log-level=error")...).Members[0]
	subject := harness.Start(t, harness.Subject(t), 1, flags...).Members[0]
	r := &run{t: t, random: rand.New(rand.NewPCG(seed, 0)), etcd: server{Stubs: etcd.Stubs, name: "etcd", isEtcd: true}, revision: 1}
	return &browser{run: r, sides: [2]harness.Web{etcd.Web(), subject.Web()}, seen: map[string]int{}}
}

func TestGateway(t *testing.T) {
	b := newBrowser(t)
	steps := []func(){
		b.put, b.put, b.put, b.get, b.get, b.txn, b.txn, b.deleteRange, b.lease, b.lease, b.maintain,
		b.mistake, b.watch, b.keepAlive, b.lock, b.elect,
	}
	wanted := []string{
		"/v3/kv/put 200", "/v3/kv/put 400", "/v3/kv/put 404", "/v3/kv/range 200", "/v3/kv/range 400", "/v3/kv/txn 200",
		"/v3/kv/deleterange 200", "/v3/kv/compaction 200", "/v3/lease/grant 200", "/v3/lease/revoke 404", "/v3/kv/lease/revoke 200",
		"/v3/lease/keepalive 200", "/v3/lock/lock 200", "/v3/lock/lock 500", "/v3/election/campaign 200", "/v3/election/leader 500",
		"a watch by POST", "a watch by WebSocket", "a lock that waited",
	}
	missing := func() []string {
		return slices.DeleteFunc(slices.Clone(wanted), func(outcome string) bool { return b.seen[outcome] > 0 })
	}
	requests := int(setting(t, "HMETCD_REQUESTS", quickRequests)) / gatewayShare
	for b.requests < requests || b.requests < requests+spareRequests && len(missing()) > 0 {
		oneOf(b.run, steps...)()
	}
	t.Logf("%d requests reached revision %d: %v", b.requests, b.revision, b.seen)
	if len(missing()) > 0 {
		t.Errorf("outcomes that never occurred: %q", missing())
	}
}

var (
	// Both servers must have these, but their values are each server's own.
	ownNumbers = regexp.MustCompile(`"(cluster_id|member_id|raft_term|TTL|ID|leader|raftIndex|raftTerm|raftAppliedIndex|dbSize|dbSizeInUse|hash)":"?\d+"?`)
	ownHeader  = regexp.MustCompile(`"(cluster_id|member_id|raft_term)":"\d+"`)
	revisionIn = regexp.MustCompile(`^\{"header":\{[^}]*"revision":"(\d+)"`)
)

// normalize hides what is a server's own. Builds of etcd differ in the spaces
// of their JSON, which the subject must not have, and of protobuf's errors.
func normalize(side int, body string, own *regexp.Regexp) string {
	var compact bytes.Buffer
	if side == 0 && !strings.HasSuffix(body, "\n") && json.Compact(&compact, []byte(body)) == nil {
		body = compact.String()
	}
	return own.ReplaceAllString(strings.ReplaceAll(body, "\u00a0", " "), `"$1":_`)
}

func describePage(side int, page harness.Page, own *regexp.Regexp) string {
	header := page.Header.Clone()
	for _, varies := range []string{"Date", "Content-Length", "Vary"} {
		header.Del(varies)
	}
	return fmt.Sprintf("%d %v\n%s", page.Status, header, normalize(side, page.Body, own))
}

// ask requires the same status, headers and body of both servers, and returns etcd's.
func (b *browser) ask(own *regexp.Regexp, method, path, body string, headers ...string) harness.Page {
	b.t.Helper()
	var pages [2]harness.Page
	for side, web := range b.sides {
		pages[side] = web.Do(method, path, body, slices.Concat(headers, b.identity[side])...)
	}
	return b.agree(own, fmt.Sprintf("%s %s %q %.2000s", method, path, headers, body), path, pages)
}

func (b *browser) agree(own *regexp.Regexp, request, path string, pages [2]harness.Page) harness.Page {
	b.t.Helper()
	b.requests++
	b.same(request, describePage(0, pages[0], own), describePage(1, pages[1], own))
	b.seen[fmt.Sprint(strings.Replace(path, "/v3beta/", "/v3/", 1), " ", pages[0].Status)]++
	if found := revisionIn.FindStringSubmatch(pages[0].Body); found != nil {
		b.revision, _ = strconv.ParseInt(found[1], 10, 64)
	}
	return pages[0]
}

func (b *browser) same(request, want, got string) {
	b.t.Helper()
	if want != got {
		b.t.Fatalf("request %d: %s\netcd:    %.3000s\nsubject: %.3000s", b.requests, request, want, got)
	}
}

// call reports whether the request succeeded.
func (b *browser) call(path string, request proto.Message) bool {
	b.t.Helper()
	prefix := oneOf(b.run, "/v3", "/v3", "/v3beta")
	kind := oneOf(b.run, "application/json", "application/x-www-form-urlencoded", "text/plain")
	return b.ask(ownHeader, http.MethodPost, prefix+path, b.spell(request), "Content-Type: "+kind).Status == http.StatusOK
}

var quotedNumbers = regexp.MustCompile(`"(lease|limit|revision|ID|TTL|rev)":"(-?\d{1,15})"`)

// spell writes a request in one of the ways that clients do.
func (b *browser) spell(request proto.Message) string {
	text, err := protojson.MarshalOptions{UseProtoNames: b.percent(70), UseEnumNumbers: b.percent(30), EmitDefaultValues: b.percent(20)}.Marshal(request)
	harness.Check(b.t, "writing JSON", err)
	var out bytes.Buffer
	harness.Check(b.t, "writing JSON", json.Compact(&out, text))
	if text = bytes.Clone(out.Bytes()); b.percent(40) {
		text = quotedNumbers.ReplaceAll(text, []byte(`"$1":$2`))
	}
	if len(text) > 2 && b.percent(10) {
		text = append([]byte(`{"retry":{"unknown":[1]},`), text[1:]...)
	}
	if out.Reset(); b.percent(15) {
		harness.Check(b.t, "writing JSON", json.Indent(&out, text, "", "\t"))
		return strings.ReplaceAll(out.String()+"\n", "\n", "\r\n")
	}
	return string(text)
}

func (b *browser) put() { b.call("/kv/put", b.putRequest()) }

func (b *browser) deleteRange() { b.call("/kv/deleterange", b.deleteRequest()) }

// get and txn keep clear of what differences_test.go allows for.
func (b *browser) get() {
	request := b.rangeRequest()
	request.SortTarget = pb.RangeRequest_KEY
	b.call("/kv/range", request)
}

func (b *browser) txn() {
	request := b.txnRequest(maxTxnDepth)
	for _, op := range flatten(harness.TxnOp(request)) {
		if read := op.GetRequestRange(); read != nil {
			read.SortTarget = pb.RangeRequest_KEY
		}
	}
	// With auth on, etcd lets anybody run a Txn that names no key.
	if !overlaps(request) && (len(request.Compare) > 0 || b.identity[0] == nil) {
		b.call("/kv/txn", request)
	}
}

func (b *browser) lease() {
	alias, id := oneOf(b.run, "/lease", "/kv/lease"), b.leaseID()
	switch n := b.random.IntN(10); {
	case n < 5:
		if id = b.anyLeaseID(); b.call("/lease/grant", &pb.LeaseGrantRequest{ID: id, TTL: oneOf[int64](b.run, longTTL, maxTTL, maxTTL+1)}) {
			b.leases = append(b.leases, &lease{id: id})
		}
	case n < 8:
		if b.call(alias+"/revoke", &pb.LeaseRevokeRequest{ID: id}) {
			b.leases = slices.DeleteFunc(b.leases, func(l *lease) bool { return l.id == id })
		}
	case n < 9:
		b.ask(ownNumbers, http.MethodPost, "/v3"+alias+"/timetolive", b.spell(&pb.LeaseTimeToLiveRequest{ID: id}))
	default:
		// The order of the list is not fixed, so only its shape is compared.
		b.ask(regexp.MustCompile(`"(cluster_id|member_id|raft_term|ID)":"-?\d+"`), http.MethodPost, "/v3"+alias+"/leases", "")
	}
}

func (b *browser) maintain() {
	switch b.random.IntN(3) {
	case 0:
		if revision := b.anyRevision(); revision > 0 && b.call("/kv/compaction", &pb.CompactionRequest{Revision: revision}) {
			b.compacted = revision
		}
	case 1:
		b.call("/maintenance/alarm", &pb.AlarmRequest{})
	default:
		b.ask(regexp.MustCompile(`"(cluster_id|member_id|raft_term|ID)":"\d+"|127\.0\.0\.\d+:\d+`), http.MethodPost, "/v3/cluster/member/list", "{}")
	}
}

// mistake sends what is not a request, or not quite.
func (b *browser) mistake() {
	path, body, headers := oneOf(b.run, "/v3/kv/put", "/v3/kv/range", "/v3/lease/revoke", "/v3/lock/unlock"), b.spell(b.putRequest()), []string(nil)
	method := http.MethodPost
	switch b.random.IntN(6) {
	case 0:
		body = body[:b.random.IntN(len(body))]
	case 1:
		body += oneOf(b.run, ",", "}", body, "\x00")
	case 2:
		body = oneOf(b.run, "", " \n", "null", "[]", "7", `"key"`, `{"key":"YQ==",}`, `{key:"YQ=="}`, `{"key":"not base64"}`, `{"key":"YQ"}`,
			`{"key":"-_8"}`, `{"key":7}`, `{"key":null}`, `{"key":"YQ==","key":"Yg=="}`, `{"key":"YQ==","lease":1.5,"limit":1e1,"ID":"x"}`,
			`{"KEY":"YQ=="}`, `{"key":"YQ==","sort_order":"sideways"}`, `{"key":"YQ==","lease":9223372036854775808}`, "{\"key\":\"\xff\"}")
	case 3:
		method = oneOf(b.run, http.MethodGet, http.MethodPut, http.MethodDelete, http.MethodOptions)
	case 4:
		path = oneOf(b.run, "/v3/", "/v3/kv", "/v3/kv/put/", "/v3/KV/put", "/v3/kv/rangestream", "/v3alpha/kv/put", "/v2/keys", "/")
	default:
		headers = []string{oneOf(b.run, "Grpc-Timeout: soon", "Grpc-Timeout: 1M", "Grpc-Metadata-Hasleader: true", "Grpc-Metadata-X-Bin: !",
			"Grpc-Metadata-Client-Api-Version-Bin: /w==", "Authorization: ignored while auth is off", "TE: trailers", "Accept: text/html")}
	}
	b.ask(ownHeader, method, path, body, headers...)
}
