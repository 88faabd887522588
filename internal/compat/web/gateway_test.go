package web

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/gorilla/websocket"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/hmetcd/hmetcd/internal/compat/config"
	"github.com/hmetcd/hmetcd/internal/compat/relay"
)

func TestTheLimitIsForEachRequest(t *testing.T) {
	const limit = 200
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var body strings.Builder
		var keys [][]byte
		body.WriteString([]string{"", byteOrderMark}[random.IntN(2)])
		tooLong := false
		for len(keys) < 30 && !tooLong {
			key := bytes.Repeat([]byte{byte(len(keys))}, 1+random.IntN(145))
			text := fmt.Sprintf(`%s{"key":%q}`, []string{"", "\n", " \r\n"}[random.IntN(3)], base64.StdEncoding.EncodeToString(key))
			body.WriteString(text)
			tooLong = len(text) > limit
			if !tooLong {
				keys = append(keys, key)
			}
		}
		split := []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader}[random.IntN(3)]
		d := newDecoder(split(strings.NewReader(body.String())), limit)
		var request pb.PutRequest
		for i, key := range keys {
			if err := d.next(&request); err != nil || !bytes.Equal(request.Key, key) {
				t.Fatalf("seed %d: request %d is %v, with error %v", seed, i, &request, err)
			}
		}
		if err := d.next(&request); tooLong && status.Code(err) != codes.ResourceExhausted || !tooLong && !errors.Is(err, io.EOF) {
			t.Fatalf("seed %d: the end is %v, with a request that is too long: %v", seed, err, tooLong)
		}
	}
}

func TestALongBodyIsRefusedUnread(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/v3/kv/put", iotest.ErrReader(errors.New("the body was read")))
	r.ContentLength = 1 << 40
	w := httptest.NewRecorder()
	(&Site{Config: &config.Config{}, Relay: new(relay.Calls)}).newGateway().ServeHTTP(w, r)
	if w.Code != http.StatusTooManyRequests {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
}

func TestEveryMethodButRangeStreamHasAPath(t *testing.T) {
	served := map[string]bool{}
	for _, to := range routes() {
		served[to.method] = true
	}
	if len(served) != 48 || len(routes()) != 51 || served[pb.KV_RangeStream_FullMethodName] {
		t.Errorf("%d paths lead to %d methods: %v", len(routes()), len(served), served)
	}
}

func TestWebSocketsKeepToTheAllowedOrigins(t *testing.T) {
	server := httptest.NewServer((&Site{Config: &config.Config{CORS: []string{"https://app.example"}}, Relay: new(relay.Calls)}).newGateway())
	defer server.Close()
	for origin, want := range map[string]int{
		"": http.StatusSwitchingProtocols, server.URL: http.StatusSwitchingProtocols, "https://APP.example": http.StatusSwitchingProtocols,
		"https://other.example": http.StatusForbidden, "null": http.StatusForbidden,
	} {
		conn, response, err := websocket.DefaultDialer.Dial("ws://"+server.Listener.Addr().String()+"/v3/kv/put", http.Header{"Origin": {origin}})
		if response == nil || response.StatusCode != want {
			t.Fatalf("from %q: got %v and error %v, want %d", origin, response, err, want)
		}
		_ = response.Body.Close()
		if err == nil {
			_ = conn.Close()
		}
	}
}
