package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a child that ends with its test, and with the test process.
type Process struct {
	t      T
	cmd    *exec.Cmd
	exited chan struct{}

	// Stdout and Stderr collect the streams that the command did not send elsewhere.
	Stdout, Stderr Output
}

// Output is what a process has written so far.
type Output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// Command prepares a run of the program, out of reach of etcd settings in the caller's environment.
func (p Program) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(string(p), args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	cmd.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool { return strings.HasPrefix(setting, "ETCD") })
	return cmd
}

// Spawn starts a command that Program.Command made.
func Spawn(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.Stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.Stderr
	}
	dieWithParent(cmd.SysProcAttr)
	started := make(chan error)
	go func() {
		// The kernel takes the thread that forked for the parent, so it must last as long as the child.
		runtime.LockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // Wait reports the exit status.
		}
	}()
	Check(t, "starting "+cmd.Path, <-started)
	t.Cleanup(p.Kill)
	return p
}

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal syscall.Signal) {
	if err := p.cmd.Process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Errorf("sending %v to %s: %v", signal, p.cmd.Path, err)
	}
}

// Kill is kill -9. It returns when the process is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait returns the exit status, which is -1 if a signal ended the process.
func (p *Process) Wait() int {
	p.t.Helper()
	return p.WaitWithin(Timeout)
}

// WaitWithin is Wait for a process that may rightly take longer than Timeout.
func (p *Process) WaitWithin(limit time.Duration) int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(limit):
		p.t.Fatalf("%v has not exited; it wrote:\n%s%s", p.cmd, &p.Stdout, &p.Stderr)
	}
	return p.cmd.ProcessState.ExitCode()
}

// AwaitOutput waits until standard output holds text.
func (p *Process) AwaitOutput(text string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%v to print %q", p.cmd, text), func() error {
		if out := p.Stdout.String(); !strings.Contains(out, text) {
			return fmt.Errorf("it wrote %q and %q", out, &p.Stderr)
		}
		return nil
	})
}

// pause returns once every thread has stopped, which is later than the signal's delivery.
func (p *Process) pause() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	err := error(syscall.EINTR)
	for errors.Is(err, syscall.EINTR) {
		_, err = syscall.Wait4(p.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
	}
	Check(p.t, "pausing "+p.cmd.Path, err)
}
