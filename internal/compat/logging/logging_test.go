package logging

import (
	"bytes"
	"errors"
	"regexp"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestLinesLookLikeEtcds(t *testing.T) {
	level, err := ParseLevel("WARN")
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	log := New(&out, level)
	log.Info("dropped")
	log.Warn("slow", "took", 1500*time.Millisecond, "member", raftimpl.NodeID(255), "time", 3)
	log.Log(t.Context(), LevelFatal, "gone", "error", errors.New("why"))

	const ts = `\{"ts":"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}(Z|[+-]\d{4})",`
	const caller = `"caller":"logging/logging_test.go:\d+",`
	want := `^` + ts + `"level":"warn",` + caller + `"msg":"slow","took":"1.5s","member":"ff","time":3\}\n` +
		ts + `"level":"fatal",` + caller + `"msg":"gone","error":"why"\}\n$`
	if !regexp.MustCompile(want).Match(out.Bytes()) {
		t.Fatalf("got %s", &out)
	}
}
