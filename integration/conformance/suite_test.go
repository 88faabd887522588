//go:build linux

package conformance

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	testTimeout   = 20 * time.Minute
	shownLines    = 12
	shownLineSize = 300
)

var shards = flag.Int("shards", 4, "how many tests of a suite run at once")

// verdictLine matches only what the testing package frames, and nothing that a test prints.
var verdictLine = regexp.MustCompile(`\x16\s*--- (PASS|SKIP|FAIL): (\S+)`)

// suite is a compiled Go test package of somebody else's.
type suite struct {
	binary string
	args   []string
	env    []string
	// omit names a test that is not run.
	omit string
	// alone names a test that no other runs beside.
	alone string
	// prepare fills a test's empty directory, and returns where in it the test starts. It may be nil.
	prepare func(t *testing.T, dir string) string
	// want counts subtests too.
	want tally
}

type tally struct{ Passed, Skipped, Failed int }

// run makes a subtest of each of the suite's tests, which gets a process and a network of its own.
// It returns all that they printed.
func (s suite) run(t *testing.T) string {
	var (
		mu      sync.Mutex
		printed strings.Builder
		running sync.WaitGroup
		slots   = make(chan struct{}, *shards)
	)
	for name := range strings.FieldsSeq(output(t, isolated(s.binary, "-test.list=^Test"))) {
		if name == s.omit {
			continue
		}
		test := func(t *testing.T) {
			out := s.runTest(t, name)
			mu.Lock()
			defer mu.Unlock()
			printed.WriteString(out)
			if _, top := count(out); top.Skipped > 0 {
				t.Skip("the suite skips this test")
			}
		}
		if name == s.alone {
			running.Wait()
			t.Run(name, test)
			continue
		}
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(name, test)
		})
	}
	running.Wait()

	// As a subtest, this is left out when -run picks single tests.
	t.Run("count", func(t *testing.T) {
		all, top := count(printed.String())
		t.Logf("tests: %+v; with subtests: %+v", top, all)
		if all != s.want {
			t.Errorf("want %+v with subtests", s.want)
		}
	})
	return printed.String()
}

func (s suite) runTest(t *testing.T, name string) string {
	cmd := isolated(s.binary, append([]string{"-test.v=test2json", "-test.run=^" + name + "$", "-test.timeout=" + testTimeout.String()}, s.args...)...)
	// A short name, since the path of a Unix socket in it has a low limit.
	dir, err := os.MkdirTemp("", "hmetcd-suite-") //nolint:usetesting // A failure keeps it, and the paths of sockets in it must be short.
	harness.Check(t, "making a directory", err)
	cmd.Dir = dir
	if s.prepare != nil {
		cmd.Dir = s.prepare(t, dir)
	}
	cmd.Env = append(append(cmd.Env, "TMPDIR="+dir), s.env...)
	var printed harness.Output
	cmd.Stdout, cmd.Stderr = &printed, &printed
	status := harness.Spawn(t, cmd).WaitWithin(testTimeout + harness.Timeout)

	out := printed.String()
	if _, top := count(out); status != 0 || top.Passed+top.Skipped != 1 {
		harness.Check(t, "keeping the output", os.WriteFile(dir+"/output.log", []byte(out), 0o600))
		t.Errorf("exit status %d; the whole output is kept in %s/output.log\n%s", status, dir, failures(out))
	} else {
		harness.Check(t, "removing the directory", os.RemoveAll(dir))
	}
	return out
}

func count(out string) (all, top tally) {
	for _, match := range verdictLine.FindAllStringSubmatch(out, -1) {
		all.add(match[1])
		if !strings.Contains(match[2], "/") {
			top.add(match[1])
		}
	}
	return all, top
}

func (t *tally) add(verdict string) {
	switch verdict {
	case "PASS":
		t.Passed++
	case "SKIP":
		t.Skipped++
	default:
		t.Failed++
	}
}

// complaintLine matches where a test or the runtime says what went wrong.
var complaintLine = regexp.MustCompile(`(?m)^.*(--- FAIL|_tests?\.go:\d+|Error: |panic: |Fatal).*$`)

// failures picks the last complaints out of an output that is mostly the servers' logs.
func failures(out string) string {
	lines := complaintLine.FindAllString(strings.ReplaceAll(out, "\x16", ""), -1)
	lines = lines[max(0, len(lines)-shownLines):]
	for i, line := range lines {
		lines[i] = line[:min(len(line), shownLineSize)]
	}
	return strings.Join(lines, "\n")
}
