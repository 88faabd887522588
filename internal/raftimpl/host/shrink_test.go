package host

import (
	"math"
	"slices"
	"strings"
	"testing"
)

const (
	// uncutBytes is the data in the log of uncutLog.
	uncutBytes = 20 * 100 << 10
	// shrunkBytes is more than a WAL takes whose logs are empty.
	shrunkBytes = 32 << 10
)

func unlimitedRoom() int64 { return math.MaxInt64 }

// walFiles returns the names of a node's segments and spares, and their total size.
func (n *testNode) walFiles() (names []string, bytes int64) {
	n.t.Helper()
	all, err := n.disk.List()
	if err != nil {
		n.t.Fatal(err)
	}
	for _, name := range all {
		if strings.HasSuffix(name, ".manifest") {
			continue
		}
		f, err := n.disk.Open(name)
		if err != nil {
			n.t.Fatal(err)
		}
		size, err := f.Size()
		if err != nil || f.Close() != nil {
			n.t.Fatalf("measuring %s: %v", name, err)
		}
		names = append(names, name)
		bytes += size
	}
	return names, bytes
}

// uncutLog returns a follower whose log holds uncutBytes, all of it in the last
// segment of the WAL, because its machine has stalled. No segment can be freed
// without a copy.
func uncutLog(t *testing.T) (*history, *testMachine) {
	w := newWorld(t, 1, 3)
	w.segmentBytes = 4 << 20
	h := w.found(true, 1, 2, 3)
	w.startAll()
	follower := h.on(h.settle().id.Node%3 + 1)
	h.awaitSleep()
	follower.stalled = true
	h.commit(20, make([]byte, 100<<10))
	return h, follower
}

func (m *testMachine) catchUp() {
	m.stalled = false
	m.resume()
	m.history.settle()
	m.history.awaitSleep()
	m.node.sim.Run(electionTimeout)
}

func TestAShrinkFollowsACutHoweverLateThatComes(t *testing.T) {
	for name, cut := range map[string]func(*testMachine){
		"cut":  (*testMachine).catchUp,
		"drop": (*testMachine).destroy,
	} {
		h, follower := uncutLog(t)
		n := follower.node
		n.host.ShrinkLogs(unlimitedRoom)
		h.sim.Run(1000 * electionTimeout)
		if _, bytes := n.walFiles(); bytes < uncutBytes {
			t.Fatalf("%s: the WAL takes %d bytes, but its log is not cut", name, bytes)
		}
		cut(follower)
		h.sim.Run(heartbeat)
		if names, bytes := n.walFiles(); len(names) != 1 || bytes > shrunkBytes {
			t.Errorf("%s: the WAL still takes %d bytes in %v", name, bytes, names)
		}
	}
}

func TestAShrinkAfterACutMeasuresTheRoomAgain(t *testing.T) {
	h, follower := uncutLog(t)
	n, room := follower.node, unlimitedRoom()
	n.host.ShrinkLogs(func() int64 { return room })
	h.sim.Run(electionTimeout)
	before, _ := n.walFiles()
	room = 0
	follower.catchUp()
	if after, _ := n.walFiles(); !slices.Equal(before, after) {
		t.Errorf("with no room for a copy, the files went from %v to %v", before, after)
	}
}

func TestACutAloneShrinksNothing(t *testing.T) {
	_, follower := uncutLog(t)
	before, _ := follower.node.walFiles()
	follower.catchUp()
	if after, _ := follower.node.walFiles(); follower.logLength() != 0 || !slices.Equal(before, after) {
		t.Errorf("the log has %d entries, and the files went from %v to %v", follower.logLength(), before, after)
	}
}

func TestCutsUnderLoadDoNotRepeatAShrink(t *testing.T) {
	h, follower := uncutLog(t)
	follower.catchUp()
	n, shrinks := follower.node, 0
	n.host.ShrinkLogs(func() int64 {
		shrinks++
		return unlimitedRoom()
	})
	for range 150 {
		h.commit(1, make([]byte, 100<<10))
	}
	names, _ := n.walFiles()
	hasSpare := slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, ".spare") })
	if shrinks != 1 || !hasSpare {
		t.Errorf("got %d shrinks and the files %v, want one shrink and a spare segment", shrinks, names)
	}
}
