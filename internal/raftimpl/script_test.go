package raftimpl

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the expected output in testdata/*.txt")

// outputIndent begins each line of a script that is expected output.
const outputIndent = "    "

// TestScripts runs the scripts in testdata. A script is a sequence of commands,
// each with its expected output indented below it. Blank lines and lines that
// begin with # are for the reader. testdata/README.md lists the commands.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no scripts: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) { runScript(t, path) })
	}
}

func runScript(t *testing.T, path string) {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
	s := &scriptedGroup{t: t}
	var updated strings.Builder
	for i := 0; i < len(lines); i++ {
		line := lines[i]
		s.where = fmt.Sprintf("%s:%d: %s", path, i+1, line)
		updated.WriteString(line + "\n")
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		if strings.HasPrefix(line, " ") {
			s.fatalf("output must follow its command directly")
		}
		var want strings.Builder
		for i+1 < len(lines) && strings.HasPrefix(lines[i+1], outputIndent) {
			i++
			want.WriteString(lines[i] + "\n")
		}
		got := s.execute(strings.Fields(line))
		if got != want.String() && !*update {
			s.fatalf("got:\n%swant:\n%s", got, want.String())
		}
		updated.WriteString(got)
	}
	if *update {
		if err := os.WriteFile(path, []byte(updated.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
