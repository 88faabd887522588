package main

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// asServer makes the test binary behave as hmetcd.
const asServer = "HMETCD_TEST_AS_SERVER"

func TestMain(m *testing.M) {
	if os.Getenv(asServer) != "" {
		main()
		return
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type process struct {
	cmd    *exec.Cmd
	stdout strings.Builder
	stderr *bufio.Reader
}

// start runs hmetcd in dir, on ports that the kernel picks. A later flag overrides an earlier one.
func start(t *testing.T, dir string, args ...string) *process {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	p := &process{cmd: exec.CommandContext(t.Context(), self, append([]string{
		"--name=a", "--heartbeat-interval=20", "--election-timeout=200",
		"--listen-client-urls=http://127.0.0.1:0", "--advertise-client-urls=http://127.0.0.1:0",
		"--listen-peer-urls=http://127.0.0.1:0", "--initial-advertise-peer-urls=http://127.0.0.1:0",
	}, args...)...)}
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout = dir, append(os.Environ(), asServer+"=1"), &p.stdout
	stderr, err := p.cmd.StderrPipe()
	must(t, err)
	p.stderr = bufio.NewReader(stderr)
	must(t, p.cmd.Start())
	t.Cleanup(func() { _ = p.cmd.Wait() })
	return p
}

// await reads the log as far as a message, and returns the addresses on that line.
func (p *process) await(t *testing.T, message string) []string {
	t.Helper()
	for {
		text, err := p.stderr.ReadBytes('\n')
		must(t, err)
		var line struct {
			TS, Level, Msg string
			Addresses      []string
		}
		if json.Unmarshal(text, &line) != nil || line.TS == "" || line.Level == "" {
			t.Fatalf("not a log line: %s", text)
		}
		if line.Msg == message {
			return line.Addresses
		}
	}
}

// wantExit waits for the process to end, and returns the rest of its stderr.
func (p *process) wantExit(t *testing.T, status int) string {
	t.Helper()
	rest, err := io.ReadAll(p.stderr)
	must(t, err)
	if err := p.cmd.Wait(); p.cmd.ProcessState.ExitCode() != status {
		t.Fatalf("got %v, want exit status %d; stderr: %s", err, status, rest)
	}
	return string(rest)
}

// occupy returns a listener that nothing accepts on.
func occupy(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { must(t, l.Close()) })
	return l
}
