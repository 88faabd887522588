package harness

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// ConfigureJoiner gives a further member its ports and the first member's other flags. It
// neither adds nor starts it, and the cluster counts it among its Members only after Join.
func (c *Cluster) ConfigureJoiner(name string) *Member {
	m := c.newNode(name)
	m.ClientAddress = ReserveAddress(c.t)
	m.Stubs = Dial(c.t, m.ClientAddress)
	m.Flags = maps.Clone(c.Members[0].Flags)
	maps.Copy(m.Flags, map[string]string{
		"--name":                        name,
		"--data-dir":                    m.Dir,
		"--listen-client-urls":          "http://" + m.ClientAddress,
		"--advertise-client-urls":       "http://" + m.ClientAddress,
		"--listen-peer-urls":            m.PeerURL(),
		"--initial-advertise-peer-urls": m.PeerURL(),
		"--initial-cluster-state":       "existing",
	})
	return m
}

// PeerURL is the member's, without TLS.
func (m *Member) PeerURL() string { return "http://" + m.PeerAddress }

// Join starts a member that has been added, and waits until it serves what a learner may.
func (c *Cluster) Join(m *Member) {
	c.t.Helper()
	c.StartJoiner(m)
	m.ID()
}

// StartJoiner is Join without the wait.
func (c *Cluster) StartJoiner(m *Member) {
	c.t.Helper()
	c.Members = append(c.Members, m)
	var peers []string
	for _, other := range c.Members {
		peers = append(peers, other.Name+"="+other.PeerURL())
	}
	m.Flags["--initial-cluster"] = strings.Join(peers, ",")
	m.Start()
}

// Drop takes a member out of Members.
func (c *Cluster) Drop(m *Member) {
	c.Members = slices.DeleteFunc(slices.Clone(c.Members), func(other *Member) bool { return other == m })
}

// ID waits until the member answers, and returns its ID.
func (m *Member) ID() (id uint64) {
	m.t.Helper()
	Eventually(m.t, m.Name+" to answer", func() error {
		if m.process.Exited() {
			m.t.Fatalf("%s exited before it served:\n%s", m.Name, strings.Join(m.LogLines(), ""))
		}
		status, err := m.Probe()
		id = status.GetHeader().GetMemberId()
		return err
	})
	return id
}

// HexID is the ID as etcdctl takes it.
func (m *Member) HexID() string { return fmt.Sprintf("%x", m.ID()) }

// Abandon kills a member that may have stopped by itself.
func (m *Member) Abandon() {
	m.process.Kill()
	m.process = nil
}
