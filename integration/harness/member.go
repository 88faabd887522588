package harness

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// probeTimeout bounds one attempt of a poll, so that a request lost in an election is sent again.
const probeTimeout = 5 * time.Second

// Member is one server of a cluster, across all its restarts. Its Stubs may be used from any
// goroutine; the rest belongs to the test's own. A store is a Member with no client side.
type Member struct {
	Stubs

	Name          string
	Dir           string
	ClientAddress string
	PeerAddress   string
	// Flags maps each flag of the next start, dashes included, to its value.
	Flags map[string]string
	// Env is added to the environment of the next start.
	Env []string

	t       T
	program Program
	// words come before the flags.
	words []string
	// wrapper is a command that runs the program in its own place.
	wrapper []string
	logPath string
	tls     *tls.Config
	// process is nil unless the test expects the member to be alive.
	process *Process
	paused  bool
}

// Start runs the member without waiting for it to serve. It is an error for it to exit unasked.
func (m *Member) Start() {
	m.t.Helper()
	log, err := os.OpenFile(m.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	Check(m.t, "opening the log of "+m.Name, err)
	defer func() { _ = log.Close() }()
	cmd := m.command()
	cmd.Stdout, cmd.Stderr = log, log
	process := Spawn(m.t, cmd)
	m.process = process
	m.t.Cleanup(func() {
		if m.process == process {
			m.checkAlive()
		}
	})
}

// Attempt runs the member as a plain process, for a start that may be refused.
func (m *Member) Attempt() *Process {
	m.t.Helper()
	return Spawn(m.t, m.command())
}

// AwaitReady waits until the member answers a linearizable read.
func (m *Member) AwaitReady() {
	m.t.Helper()
	Eventually(m.t, m.Name+" to serve", func() error {
		if m.process.Exited() {
			m.t.Fatalf("%s exited before it served", m.Name)
		}
		ctx, cancel := context.WithTimeout(m.t.Context(), probeTimeout)
		defer cancel()
		_, err := m.Range(ctx, &pb.RangeRequest{Key: []byte("ready")})
		if errors.Is(err, rpctypes.ErrGRPCUserEmpty) {
			_, err = pb.NewAuthClient(m.Conn).AuthStatus(ctx, &pb.AuthStatusRequest{})
		}
		return err
	})
}

// Restart starts a stopped member and waits until it serves.
func (m *Member) Restart() {
	m.t.Helper()
	m.Start()
	m.AwaitReady()
}

// Kill is kill -9. It returns when the process is gone.
func (m *Member) Kill() { m.release().Kill() }

// Terminate sends SIGTERM and returns the exit status.
func (m *Member) Terminate() int {
	m.t.Helper()
	process := m.release()
	process.Signal(syscall.SIGTERM)
	return process.Wait()
}

// AwaitExit returns the exit status of a process that should stop by itself.
func (m *Member) AwaitExit() int {
	m.t.Helper()
	process := m.process
	m.process = nil
	return process.Wait()
}

// Pause freezes the process, leaving its connections open.
func (m *Member) Pause() {
	m.t.Helper()
	m.process.pause()
	m.paused = true
}

// Resume undoes Pause.
func (m *Member) Resume() {
	m.process.Signal(syscall.SIGCONT)
	m.paused = false
}

// PID is the ID of the running process.
func (m *Member) PID() int { return m.process.cmd.Process.Pid }

// Probe asks the member for its status, giving up soon enough to be polled.
func (m *Member) Probe() (*pb.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(m.t.Context(), probeTimeout)
	defer cancel()
	return m.Status(ctx, &pb.StatusRequest{})
}

// Logged counts the member's log lines, over all its starts, whose "msg" is message.
func (m *Member) Logged(message string) int {
	count := 0
	for _, line := range m.LogLines() {
		var entry struct{ Msg string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == message {
			count++
		}
	}
	return count
}

// LogLines is empty for a member that never started.
func (m *Member) LogLines() []string {
	log, _ := os.ReadFile(m.logPath)
	return slices.Collect(strings.Lines(string(log)))
}

func (m *Member) command() *exec.Cmd {
	args := slices.Clone(m.words)
	for _, name := range slices.Sorted(maps.Keys(m.Flags)) {
		args = append(args, name+"="+m.Flags[name])
	}
	line := slices.Concat(m.wrapper, []string{string(m.program)}, args)
	cmd := Program(line[0]).Command(line[1:]...)
	cmd.Env = append(cmd.Env, m.Env...)
	return cmd
}

// release hands over the process of a member that is about to be stopped on purpose.
func (m *Member) release() *Process {
	m.checkAlive()
	process := m.process
	m.process, m.paused = nil, false
	return process
}

func (m *Member) checkAlive() {
	if m.process.Exited() {
		m.t.Errorf("%s exited by itself with status %d", m.Name, m.process.Wait())
	}
}
