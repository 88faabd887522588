package integration

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"

	"github.com/hmetcd/hmetcd/integration/harness"
)

func TestWithAuthOnNoPathShowsTheCommandLineOrAKey(t *testing.T) {
	const secret = "hunter2"
	m := start(t, 1, cheapHashes, "--enable-pprof=true", "--metrics=extensive", "--discovery-password="+secret).Members[0]
	web := m.Web()
	for _, path := range []string{"/debug/vars", "/debug/pprof/cmdline"} {
		wantPage(t, web.Get(path), http.StatusOK, secret)
	}
	put(t, m, secret, secret)
	enableAuth(t, m)
	wantPage(t, web.Get("/debug/vars"), http.StatusOK, `"memstats"`)
	for _, path := range []string{
		"/debug/vars", "/debug/pprof/cmdline", "/debug/pprof/", "/debug/pprof/goroutine?debug=1", "/debug/pprof/goroutine?debug=2",
		"/debug/pprof/heap?debug=1", "/debug/pprof/trace?seconds=0.1", "/debug/requests", "/metrics", "/version", "/health",
		"/livez?verbose", "/readyz?verbose", "/ui/", "/ui/status",
	} {
		if page := web.Get(path); strings.Contains(page.Body, secret) {
			t.Errorf("%s shows the secret to anyone", path)
		}
	}
}

func TestGoToolPprofReadsTheProfiles(t *testing.T) {
	web := start(t, 1, "--enable-pprof=true").Members[0].Web()
	for path, want := range map[string]string{
		"profile?seconds=1": "Type: cpu", "heap?gc=1": "Type: inuse_space", "allocs?seconds=1": "Duration: ", "goroutine": "runtime.gopark",
	} {
		pprof := exec.CommandContext(t.Context(), "go", "tool", "pprof", "-top", web.URL+"/debug/pprof/"+path)
		pprof.Env = append(os.Environ(), "PPROF_TMPDIR="+t.TempDir())
		output, err := pprof.CombinedOutput()
		harness.Check(t, "reading "+path+": "+string(output), err)
		if !strings.Contains(string(output), want) {
			t.Errorf("%s lacks %q:\n%s", path, want, output)
		}
	}
	wantPage(t, web.Get("/debug/pprof/"), http.StatusOK, `href="heap?debug=1"`)
	wantPage(t, web.Get("/debug/pprof/trace?seconds=0.1"), http.StatusOK, " trace\x00")
	wantPage(t, web.Get("/debug/pprof/nothing"), http.StatusNotFound, "no such profile")
}

func TestAnotherSitesPageCannotUseTheTokenCookie(t *testing.T) {
	m := start(t, 1, cheapHashes, "--cors=*,https://app.example").Members[0]
	enableAuth(t, m)
	sent, _ := metadata.FromOutgoingContext(logIn(t, m, "root"))
	cookie := "Cookie: token=" + sent[rpctypes.TokenFieldNameGRPC][0]
	for origin, want := range map[string]string{
		"https://other.example": "user name is empty", "null": "user name is empty",
		"https://app.example": `"header"`, "http://127.0.0.1:8080": `"header"`,
	} {
		socket := m.Web().Socket("/v3/kv/range", cookie, "Origin: "+origin)
		socket.Send(`{"key":"YQ=="}`)
		wantLine(t, socket.Lines, want)
	}
}

func TestWithAuthOffOnlyChosenSitesReachTheKeys(t *testing.T) {
	m := start(t, 1, cheapHashes).Members[0]
	ask := func(headers ...string) harness.Page {
		return m.Web().Post("/v3/kv/range", `{"key":"YQ=="}`, headers...)
	}
	const foreign = "Origin: https://other.example"
	for _, headers := range [][]string{{foreign}, {"Origin: null"}, {"Origin: http://rebound.example:2379", "Host: rebound.example:2379"}} {
		wantPage(t, ask(headers...), http.StatusForbidden, "--cors")
	}
	for _, headers := range [][]string{nil, {"Host: db.example"}, {"Origin: http://localhost:3000"}, {"Origin: " + m.Web().URL}} {
		wantPage(t, ask(headers...), http.StatusOK, `"header"`)
	}

	m.Kill()
	m.Flags["--cors"] = "*"
	m.Restart()
	wantPage(t, ask(foreign), http.StatusOK, `"header"`)

	m.Kill()
	delete(m.Flags, "--cors")
	m.Restart()
	enableAuth(t, m)
	wantPage(t, ask(foreign), http.StatusBadRequest, "user name is empty")
}
