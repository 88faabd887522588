//go:build linux

package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// enterWord, as its first argument, makes the test binary the first step of an isolated command.
const enterWord = "enter-namespace"

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == enterWord {
		err := harness.RaiseLoopback()
		if err == nil {
			err = syscall.Exec(os.Args[2], os.Args[2:], os.Environ())
		}
		fmt.Fprintln(os.Stderr, "entering a namespace:", err)
		os.Exit(1)
	}
	harness.Main(m)
}

// isolated prepares a run of a program that has a loopback interface to itself, and no other.
// Whatever the program starts ends with it.
func isolated(program string, args ...string) *exec.Cmd {
	cmd := harness.Program("/proc/self/exe").Command(append([]string{enterWord, program}, args...)...)
	harness.Isolate(cmd.SysProcAttr)
	cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWPID
	return cmd
}

// installed returns the path of something that mk/conformance.mk installs.
func installed(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("../../bin/conformance", name))
	harness.Check(t, "locating "+name, err)
	_, err = os.Stat(path)
	harness.Check(t, "finding what this test's make target installs", err)
	return path
}

// output runs a command that must succeed, and returns its standard output.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	process := harness.Spawn(t, cmd)
	if status := process.Wait(); status != 0 {
		t.Fatalf("%v exited with status %d:\n%s%s", cmd, status, &process.Stdout, &process.Stderr)
	}
	return process.Stdout.String()
}
