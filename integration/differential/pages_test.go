package differential

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func TestProbesAndGuards(t *testing.T) {
	b := newBrowser(t, "--cors=https://app.example:8443", "--host-whitelist=127.0.0.1,db.example", "--quota-backend-bytes=1000000000")
	for _, alarm := range []string{"", "NOSPACE", "CORRUPT"} {
		raise := func(action string) {
			if alarm != "" {
				b.ask(ownHeader, http.MethodPost, "/v3/maintenance/alarm", `{"action":"`+action+`","memberID":1,"alarm":"`+alarm+`"}`)
			}
		}
		raise("ACTIVATE")
		for _, path := range []string{
			"/version", "/health", "/health?serializable=true", "/health?exclude=NOSPACE", "/health?exclude=CORRUPT&exclude=", "/health/",
			"/livez", "/livez?verbose", "/livez/serializable_read?verbose=0", "/livez/linearizable_read", "/livez?verbose&exclude=serializable_read",
			"/readyz", "/readyz?verbose", "/readyz?verbose&exclude=data_corruption&exclude=unknown", "/readyz/data_corruption",
			"/readyz/data_corruption?exclude=data_corruption", "/readyz/linearizable_read", "/readyz/non_learner?verbose", "/debug/pprof/",
		} {
			b.probe(path)
			b.ask(ownHeader, oneOf(b.run, http.MethodPost, http.MethodHead, http.MethodOptions), path, "")
		}
		raise("DEACTIVATE")
	}

	for _, header := range []string{"Origin: https://app.example:8443", "Origin: https://other.example", "Host: db.example", "Host: db.example:1"} {
		b.ask(ownHeader, http.MethodOptions, "/v3/kv/put", "", header)
		b.ask(ownHeader, http.MethodPost, "/v3/kv/range", `{"key":"YQ=="}`, header)
	}
	for _, web := range b.sides {
		if page := web.Get("/version", "Host: other.example"); page.Status != http.StatusMisdirectedRequest || !strings.Contains(page.Body, `"other.example"`) {
			t.Errorf("%s answered a host that is not listed with %+v", web.URL, page)
		}
	}

	b.ask(ownHeader, http.MethodPost, "/v3/kv/put", `{"key":"YQ=="}`)
	for _, call := range []string{"status", "hashkv", "hash", "defragment"} {
		b.ask(ownNumbers, http.MethodPost, "/v3/maintenance/"+call, "")
	}
}

// probe allows for etcd's running its checks in any order.
func (b *browser) probe(path string) {
	b.t.Helper()
	var pages [2]harness.Page
	for side, web := range b.sides {
		pages[side] = web.Get(path)
		pages[side].Body = strings.Join(slices.Sorted(strings.Lines(pages[side].Body)), "")
	}
	b.agree(ownHeader, path, path, pages)
}
