//go:build linux

package conformance

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// excluded are the cases that depend on etcd's internals. They take the first HTTP/2 request in a
// member's debug log for the client's, which holds only if peers do not speak HTTP/2.
const excluded = `^TestAuthority$/^Size:_3,`

// TestEtcdMinimal runs etcd's black-box suite on one plain member, and on three with TLS.
func TestEtcdMinimal(t *testing.T) { runEtcdSuite(t, true, tally{Passed: 380, Skipped: 67}) }

// TestEtcdFull adds three members with automatic TLS.
func TestEtcdFull(t *testing.T) { runEtcdSuite(t, false, tally{Passed: 520, Skipped: 91}) }

func runEtcdSuite(t *testing.T, minimal bool, want tally) {
	programs := t.TempDir()
	for name, program := range map[string]harness.Program{
		"etcd": harness.Subject(t), "etcdctl": harness.Etcdctl(t), "etcdutl": harness.Etcdutl(t),
	} {
		harness.Check(t, "linking "+name, os.Symlink(string(program), filepath.Join(programs, name)))
	}
	source, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "go.etcd.io/etcd/tests/v3").Output()
	harness.Check(t, "finding the suite's source", err)
	fixtures := filepath.Join(strings.TrimSpace(string(source)), "fixtures")

	suite{
		binary: installed(t, "common.test"),
		args:   []string{"-bin-dir=" + programs, "-test.skip=" + excluded},
		env:    []string{"E2E_TEST_MINIMAL=" + strconv.FormatBool(minimal)},
		// The tests read ../fixtures, and make sockets where they start.
		prepare: func(t *testing.T, dir string) string {
			harness.Check(t, "linking the fixtures", os.Symlink(fixtures, filepath.Join(dir, "fixtures")))
			start := filepath.Join(dir, "common")
			harness.Check(t, "making a directory", os.Mkdir(start, 0o700))
			return start
		},
		want: want,
	}.run(t)
}
