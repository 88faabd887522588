package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// move stops a node, and gives it another peer port for its next start. It returns the new URL.
func move(t *testing.T, m *harness.Member) string {
	m.Terminate()
	old := m.PeerAddress
	m.PeerAddress = harness.ReserveAddress(t)
	for _, flag := range []string{"--listen-peer-urls", "--initial-advertise-peer-urls"} {
		if urls, ok := m.Flags[flag]; ok {
			m.Flags[flag] = strings.Replace(urls, old, m.PeerAddress, 1)
		}
	}
	return m.Flags["--listen-peer-urls"]
}

// advice returns the commands that a node's warnings have told the operator to run.
func advice(m *harness.Member) (commands []string) {
	for _, line := range m.LogLines() {
		var entry struct{ Level, Command string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Level == "warn" && entry.Command != "" {
			commands = append(commands, entry.Command)
		}
	}
	return commands
}

func awaitAdvice(t *testing.T, m *harness.Member, want string) {
	t.Helper()
	harness.Eventually(t, m.Name+" to advise "+want, func() error {
		if got := advice(m); !slices.Equal(got, []string{want}) {
			return fmt.Errorf("it advises %q", got)
		}
		return nil
	})
}

func awaitLogged(t *testing.T, m *harness.Member, text string) {
	t.Helper()
	harness.Eventually(t, m.Name+" to log "+text, func() error {
		if !strings.Contains(strings.Join(m.LogLines(), ""), text) {
			return fmt.Errorf("it has not, in %d lines", len(m.LogLines()))
		}
		return nil
	})
}

func recordedPeerURLs(t *testing.T, m *harness.Member) string {
	list, err := pb.NewClusterClient(m.Conn).MemberList(harness.Context(t), &pb.MemberListRequest{Linearizable: true})
	harness.Check(t, "listing the members", err)
	i := slices.IndexFunc(list.Members, func(other *pb.Member) bool { return other.Name == m.Name })
	return strings.Join(list.Members[i].PeerURLs, ",")
}

func TestAMemberServesAtANewPeerURL(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			c := start(t, size, "--election-timeout=500")
			m := c.Members[0]
			old := m.PeerURL()
			put(t, m, "key", "before")
			moved := move(t, m)
			m.Restart()
			if size > 1 {
				// The moved member is now needed for every quorum.
				c.Members[1].Terminate()
			}
			put(t, m, "key", "after")
			wantEqual(t, "value at another member", string(get(t, c.Member(2), "key").GetValue()), "after")
			wantEqual(t, "listed peer URL", recordedPeerURLs(t, m), old)

			command := fmt.Sprintf("etcdctl member update %s --peer-urls=%s", m.HexID(), moved)
			awaitAdvice(t, m, command)
			runTool(t, harness.Etcdctl(t), nil, append(strings.Fields(command)[1:], "--endpoints="+m.ClientAddress)...)
			wantEqual(t, "listed peer URL after the command", recordedPeerURLs(t, m), moved)
			m.Terminate()
			m.Restart()
			put(t, m, "key", "mended")
			wantEqual(t, "warnings in all", len(advice(m)), 1)
		})
	}
}

func TestAMovedMemberIsCheckedAsAnyPeer(t *testing.T) {
	authority := harness.NewAuthority(t)
	c := harness.Configure(t, harness.Subject(t), 3, "--election-timeout=500")
	c.Secure(authority)
	c.StartAll()
	m, other := c.Members[0], c.Members[1]
	id := m.HexID()
	moved := move(t, m)

	// The certificate is not valid for this name, so the others must not send to it.
	byName := strings.Replace(moved, "127.0.0.1", "localhost", 1)
	m.Flags["--initial-advertise-peer-urls"] = byName
	m.Start()
	awaitAdvice(t, m, fmt.Sprintf("etcdctl member update %s --peer-urls=%s", id, byName))
	awaitLogged(t, other, "wanted to match localhost")
	put(t, other, "key", "value")
	wantEqual(t, "times that the member was ready", m.Logged("ready to serve client requests"), 1)

	m.Terminate()
	m.Flags["--initial-advertise-peer-urls"] = moved
	m.Restart()
	wantEqual(t, "value", string(get(t, m, "key").GetValue()), "value")
}

func TestAStoreServesAtANewPeerURL(t *testing.T) {
	c := start(t, 1, "--region-replicas=2")
	s := c.StartStore("s1")
	id := c.AwaitState(s, "up").ID
	move(t, s)
	c.AwaitState(s, "down")
	s.Start()
	c.AwaitState(s, "up")
	put(t, c.Members[0], "key", "value")

	command := fmt.Sprintf("hmetcd store remove %x", id)
	awaitAdvice(t, s, command)
	c.Run(strings.Fields(command)[1:]...)
	wantEqual(t, "exit status of the removed store", s.AwaitExit(), 0)
	wantEqual(t, "value", string(get(t, c.Members[0], "key").GetValue()), "value")
}

func TestAnEmptyMemberOfAnotherClusterExits(t *testing.T) {
	for _, order := range []string{"last", "first", "first with a WAL directory"} {
		t.Run(order, func(t *testing.T) {
			c := harness.Configure(t, harness.Subject(t), 3, "--election-timeout=500")
			odd := c.Members[2]
			if strings.HasSuffix(order, "WAL directory") {
				odd.Flags["--wal-dir"] = filepath.Join(t.TempDir(), "wal")
			}
			correct := maps.Clone(odd.Flags)
			odd.Flags["--initial-cluster-token"] += "-other"
			if order != "last" {
				odd.Start()
				awaitLogged(t, odd, "started a member")
			}
			for _, m := range c.Except(odd) {
				m.Start()
			}
			c.Members[0].AwaitReady()
			put(t, c.Members[0], "key", "value")

			const verdict = "cluster ID mismatch: this member's flags"
			if order != "last" {
				wantEqual(t, "exit status", odd.AwaitExit(), exitRefused)
				awaitLogged(t, odd, verdict)
			}
			wantFailure(t, odd, verdict)

			odd.Flags = correct
			odd.Restart()
			wantEqual(t, "value after the correction", string(get(t, odd, "key").GetValue()), "value")
		})
	}
}

// A node of another cluster takes the place of its only peer for a while.
func TestAMemberWithDataOutlastsAMisconfiguredPeer(t *testing.T) {
	c := start(t, 2, "--election-timeout=500")
	m, peer := c.Members[0], c.Members[1]
	put(t, m, "key", "value")
	c.KillAll()

	// A cluster of its own has no peer to refuse it, so it stays.
	correct := maps.Clone(peer.Flags)
	peer.Flags["--data-dir"], peer.Flags["--initial-cluster"] = t.TempDir(), peer.Name+"="+peer.PeerURL()
	peer.Restart()
	m.Start()
	awaitLogged(t, m, "cluster ID mismatch")
	// A new member looks twice in each election timeout, so it would be gone by now.
	time.Sleep(2 * time.Second)

	peer.Kill()
	peer.Flags = correct
	peer.Start()
	m.AwaitReady()
	wantEqual(t, "value", string(get(t, m, "key").GetValue()), "value")
}
