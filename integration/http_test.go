package integration

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func wantPage(t *testing.T, page harness.Page, status int, text string) {
	t.Helper()
	if page.Status != status || !strings.Contains(page.Body, text) {
		t.Fatalf("got %d %.500q, want %d with %q", page.Status, page.Body, status, text)
	}
}

func wantLine(t *testing.T, lines harness.Lines, text string) {
	t.Helper()
	if line, err := lines.Next(); err != nil || !strings.Contains(line, text) {
		t.Fatalf("got %.500q and error %v, want a message with %q", line, err, text)
	}
}

// growingBody returns a request's body that starts with first, and what adds to it.
func growingBody(t *testing.T, first string) (io.Reader, func(string)) {
	rest, pipe := io.Pipe()
	t.Cleanup(func() { _ = pipe.Close() })
	body := struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader(first), rest), rest}
	return body, func(more string) {
		_, err := io.WriteString(pipe, more)
		harness.Check(t, "adding to a request", err)
	}
}

// converse shows that a watch takes requests after it has begun to answer.
func converse(t *testing.T, web harness.Web) harness.Lines {
	t.Helper()
	body, add := growingBody(t, `{"create_request":{"key":"YQ=="}}`)
	lines := web.Stream("/v3/watch", body)
	wantLine(t, lines, `"created":true`)
	add(`{"create_request":{"key":"Yg==","watch_id":5}}`)
	wantLine(t, lines, `"watch_id":"5","created":true`)
	return lines
}

func TestGatewayStreamsEndWithTheServer(t *testing.T) {
	m := start(t, 1, "--enable-pprof=true").Members[0]
	web := m.Web()
	wantPage(t, web.Get("/debug/pprof/goroutine?debug=1"), http.StatusOK, "goroutine profile")
	wantPage(t, web.Get("/debug/vars"), http.StatusOK, `"memstats"`)

	duplex := converse(t, web)
	plain := web.Stream("/v3/watch", strings.NewReader(`{"create_request":{"key":"YQ=="}}`))
	wantLine(t, plain, `"created":true`)
	socket, silent := web.Socket("/v3/watch"), web.Socket("/v3/kv/put")
	socket.Send(`{"create_request":{"key":"YQ=="}}`)
	wantLine(t, socket.Lines, `"created":true`)
	unary := web.Socket("/v3/kv/put")
	unary.Send(`{"key":"YQ==","value":"Yg=="}`)
	wantLine(t, unary.Lines, `"revision":"2"`)
	for _, lines := range []harness.Lines{duplex, plain, socket.Lines} {
		wantLine(t, lines, `"value":"Yg=="`)
	}

	wantEqual(t, "the exit status", m.Terminate(), 0)
	for _, lines := range []harness.Lines{duplex, plain} {
		wantLine(t, lines, `{"error":{"code":14,"message":"etcdserver: server stopped"}}`)
	}
	if message, err := silent.Next(); err == nil && !strings.Contains(message, `"code"`) {
		t.Errorf("a WebSocket that sent nothing got %q", message)
	}
}

// endless is a JSON string that never closes.
type endless struct{}

func (endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = 'A'
	}
	return len(p), nil
}

func TestGatewayRefusesWhatIsTooLargeOrBroken(t *testing.T) {
	m := start(t, 1, "--max-request-bytes=3000").Members[0]
	web := m.Web()
	putOf := func(size int) string { return `{"key":"YQ==","value":"` + strings.Repeat("AAAA", size/3) + `"}` }
	wantPage(t, web.Post("/v3/kv/put", "\ufeff"+putOf(2900)+"\r\n"), http.StatusOK, `"revision":"2"`)
	wantPage(t, web.Post("/v3/kv/put", putOf(3000)), http.StatusBadRequest, "etcdserver: request is too large")
	wantPage(t, web.Post("/v3/kv/put", putOf(600<<10)), http.StatusTooManyRequests, "received message larger than max")
	wantPage(t, web.Post("/v3/watch", `{"create_request":{key:"YQ=="}}`), http.StatusBadRequest, `{"error":{"code":3,`)

	socket := web.Socket("/v3/watch")
	socket.Send(`{"create_request":{"key":"` + strings.Repeat("A", 3<<20))
	wantLine(t, socket.Lines, "larger than max")

	for _, path := range []string{"/v3/kv/put", "/v3/watch"} {
		// The refusal can only come before the body's end. It may reach the client as a closed connection.
		response, err := web.Open(harness.Context(t), http.MethodPost, path, io.MultiReader(strings.NewReader(`{"key":"`), endless{}))
		if err == nil {
			_ = response.Body.Close()
			wantEqual(t, "the status of an endless body", response.StatusCode, http.StatusTooManyRequests)
		} else if !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
			t.Errorf("an endless body for %s: %v", path, err)
		}
	}
	wantEqual(t, "the revision", revisionOf(t, m), 2)
}

func TestProbesWithoutAQuorum(t *testing.T) {
	t.Parallel()
	c := harness.Configure(t, harness.Subject(t), 2, "--heartbeat-interval=50", "--election-timeout=500")
	m, other := c.Members[0], c.Members[1]
	m.Flags["--listen-metrics-urls"] = "http://" + harness.ReserveAddress(t)
	probes := harness.Browse(t, m.Flags["--listen-metrics-urls"], nil)
	await := func(path string, status int, text string) {
		t.Helper()
		harness.Eventually(t, path+" to say "+text, func() error {
			page, err := probes.Try(http.MethodGet, path, "")
			if err == nil && (page.Status != status || !strings.Contains(page.Body, text)) {
				err = fmt.Errorf("%+v", page)
			}
			return err
		})
	}

	m.Start()
	await("/livez", http.StatusOK, "ok\n")
	wantPage(t, probes.Get("/health"), http.StatusServiceUnavailable, `{"health":"false","reason":"RAFT NO LEADER"}`)
	wantPage(t, probes.Get("/health?serializable=true"), http.StatusOK, `"true"`)
	wantPage(t, probes.Get("/metrics"), http.StatusOK, "\netcd_server_has_leader 0\n")
	wantPage(t, probes.Post("/v3/kv/range", `{"key":"YQ=="}`), http.StatusNotFound, "")
	wantPage(t, probes.Get("/readyz"), http.StatusServiceUnavailable, "[+]serializable_read ok\n[-]linearizable_read failed")

	c.StartAll()
	await("/readyz", http.StatusOK, "ok\n")
	other.Kill()
	await("/health", http.StatusServiceUnavailable, "RAFT NO LEADER")
	wantPage(t, m.Web().Post("/v3/watch", `{"create_request":{"key":"YQ=="}}`, "Grpc-Metadata-Hasleader: true"), http.StatusServiceUnavailable, "etcdserver: no leader")
	wantPage(t, probes.Get("/livez"), http.StatusOK, "ok\n")
}

// The gateway's connection must not lend anybody the server's own certificate, whose name here is root.
func TestGatewayWithClientCertificates(t *testing.T) {
	t.Parallel()
	c, authority := harness.Configure(t, harness.Subject(t), 1, "--bcrypt-cost=4", "--host-whitelist=db.example"), harness.NewAuthority(t)
	c.Secure(authority)
	m, own := c.Members[0], authority.Issue("root", "127.0.0.1")
	url, plainURL, plainGRPC := "https://"+harness.ReserveAddress(t), "http://"+harness.ReserveAddress(t), harness.ReserveAddress(t)
	m.Flags["--listen-client-urls"] += ",http://" + plainGRPC
	m.Flags["--cert-file"], m.Flags["--key-file"], m.Flags["--listen-client-http-urls"] = own.CertFile, own.KeyFile, url+","+plainURL
	c.StartAll()
	named, nameless := harness.Browse(t, url, authority.Config(authority.Issue("root"))), harness.Browse(t, url, authority.Config(authority.Issue("")))
	http2 := harness.Browse(t, url, authority.Config(authority.Issue("")))
	http2.Transport.Protocols = new(http.Protocols)
	http2.Transport.Protocols.SetHTTP2(true)
	converse(t, http2).Close()

	for _, step := range [][2]string{{"user/add", `{"name":"root","password":"pw"}`}, {"user/grant", `{"user":"root","role":"root"}`}, {"enable", ""}} {
		wantPage(t, named.Post("/v3/auth/"+step[0], step[1]), http.StatusOK, "header")
	}
	const request = `{"key":"YQ=="}`
	wantPage(t, named.Post("/v3/kv/put", request), http.StatusBadRequest, "CommonName of client")
	wantPage(t, named.Post("/v3beta/kv/put", request), http.StatusBadRequest, "CommonName of client")
	wantPage(t, named.Get("/health"), http.StatusOK, `"true"`)

	// A certificate is enough to list the members, and nothing that a client says stands in for one.
	const claim = "hmetcd-gateway-certified"
	wantPage(t, nameless.Post("/v3/cluster/member/list", ""), http.StatusOK, `"members"`)
	wantPage(t, nameless.Post("/v3/lease/grant", `{"TTL":5}`, "Grpc-Metadata-"+claim+": true"), http.StatusBadRequest, "user name is empty")
	wantPage(t, harness.Browse(t, plainURL, nil).Post("/v3/cluster/member/list", "", "Host: db.example", "Grpc-Metadata-"+claim+": true"),
		http.StatusBadRequest, "user name is empty")
	_, err := harness.Dial(t, plainGRPC).MemberList(metadata.AppendToOutgoingContext(harness.Context(t), claim, "true"), &pb.MemberListRequest{})
	wantError(t, "listing the members without a certificate", err, rpctypes.ErrGRPCUserEmpty)

	for _, web := range []harness.Web{nameless, http2} {
		wantPage(t, web.Post("/v3/kv/put", request), http.StatusBadRequest, "user name is empty")
		session, err := pb.NewAuthClient(m.Conn).Authenticate(harness.Context(t), &pb.AuthenticateRequest{Name: "root", Password: "pw"})
		harness.Check(t, "logging in", err)
		wantPage(t, web.Post("/v3/kv/put", request, "Authorization: "+session.Token), http.StatusOK, "header")
	}
}
