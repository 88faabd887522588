package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	shownLogLines     = 25
	shownLogLineBytes = 400
)

// Cluster is a set of members that were configured together.
type Cluster struct {
	Members []*Member
	Stores  []*Member

	t               T
	program         Program
	dataDir, logDir string
	// commandFlags are added to each region or store command.
	commandFlags []string
}

// Start returns a cluster in which every member serves. Each flag has the form --name=value.
func Start(t T, program Program, size int, flags ...string) *Cluster {
	t.Helper()
	c := Configure(t, program, size, flags...)
	c.StartAll()
	return c
}

// Configure gives a cluster its ports, flags and directory names, and starts nothing.
func Configure(t T, program Program, size int, flags ...string) *Cluster {
	t.Helper()
	dataDir := t.TempDir()
	logDir, err := os.MkdirTemp("", "hmetcd-logs-")
	Check(t, "making a directory for logs", err)
	c := &Cluster{t: t, program: program, dataDir: dataDir, logDir: logDir}
	t.Cleanup(func() {
		if t.Failed() {
			c.showLogs()
		} else {
			_ = os.RemoveAll(logDir)
		}
	})

	var peers []string
	for i := range size {
		m := c.newNode(fmt.Sprintf("m%d", i))
		m.ClientAddress = ReserveAddress(t)
		m.Stubs = Dial(t, m.ClientAddress)
		c.Members = append(c.Members, m)
		peers = append(peers, m.Name+"=http://"+m.PeerAddress)
	}
	for _, m := range c.Members {
		m.Flags = map[string]string{
			"--name":                        m.Name,
			"--data-dir":                    m.Dir,
			"--listen-client-urls":          "http://" + m.ClientAddress,
			"--advertise-client-urls":       "http://" + m.ClientAddress,
			"--listen-peer-urls":            "http://" + m.PeerAddress,
			"--initial-advertise-peer-urls": "http://" + m.PeerAddress,
			"--initial-cluster":             strings.Join(peers, ","),
			// A token of its own keeps the cluster apart from an earlier one on the same ports.
			"--initial-cluster-token": filepath.Base(logDir),
		}
		for _, flag := range flags {
			name, value, ok := strings.Cut(flag, "=")
			if !ok {
				t.Fatalf("server flag %q: want the form --name=value", flag)
			}
			m.Flags[name] = value
		}
	}
	return c
}

func (c *Cluster) newNode(name string) *Member {
	return &Member{
		Name:        name,
		Dir:         filepath.Join(c.dataDir, name),
		PeerAddress: ReserveAddress(c.t),
		t:           c.t,
		program:     c.program,
		logPath:     filepath.Join(c.logDir, name+".log"),
	}
}

// StartAll starts the members that are down, and waits until every member serves.
func (c *Cluster) StartAll() {
	c.t.Helper()
	for _, m := range c.Members {
		if m.process == nil {
			m.Start()
		}
	}
	for _, m := range c.Members {
		m.AwaitReady()
	}
}

// KillAll signals every member before it waits for any, so that none outlives the others for long.
func (c *Cluster) KillAll() {
	var dying []*Process
	for _, m := range c.Members {
		process := m.release()
		process.Signal(syscall.SIGKILL)
		dying = append(dying, process)
	}
	for _, process := range dying {
		process.Wait()
	}
}

// Leader waits until the members that are running and not paused agree that one of them leads.
func (c *Cluster) Leader() *Member {
	c.t.Helper()
	var leader *Member
	Eventually(c.t, "a leader", func() (err error) {
		leader, err = c.agreedLeader()
		return err
	})
	return leader
}

// Except returns the members other than m.
func (c *Cluster) Except(m *Member) []*Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(other *Member) bool { return other == m })
}

// Member returns the members in rotation, for spreading clients over them.
func (c *Cluster) Member(turn int) *Member { return c.Members[turn%len(c.Members)] }

func (c *Cluster) agreedLeader() (*Member, error) {
	var leader *Member
	opinions := map[uint64]bool{}
	for _, m := range c.Members {
		if m.process == nil || m.paused {
			continue
		}
		status, err := m.Probe()
		if err != nil {
			return nil, fmt.Errorf("status of %s: %w", m.Name, err)
		}
		opinions[status.Leader] = true
		if status.Leader == status.Header.GetMemberId() {
			leader = m
		}
	}
	if len(opinions) > 1 {
		return nil, fmt.Errorf("the members disagree: %v", opinions)
	}
	if leader == nil {
		return nil, errors.New("no running member leads")
	}
	return leader, nil
}

// showLogs prints the end of each log, or the start of a panic, whose stacks would crowd it out.
func (c *Cluster) showLogs() {
	for _, m := range slices.Concat(c.Members, c.Stores) {
		lines := m.LogLines()
		first := slices.IndexFunc(lines, func(line string) bool {
			return strings.HasPrefix(line, "panic:") || strings.HasPrefix(line, "fatal error:")
		})
		if first < 0 {
			first = max(0, len(lines)-shownLogLines)
		}
		var shown strings.Builder
		for _, line := range lines[first:min(len(lines), first+shownLogLines)] {
			fmt.Fprintf(&shown, "%.*s\n", shownLogLineBytes, strings.TrimSuffix(line, "\n"))
		}
		c.t.Logf("%s of %s, whose whole log is kept in %s:\n%s", m.Name, filepath.Base(string(m.program)), m.logPath, &shown)
	}
}
