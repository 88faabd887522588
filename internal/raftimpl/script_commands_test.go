package raftimpl

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// In a script, a heartbeat is one tick and every election timeout is five.
const (
	scriptHeartbeatTicks = 1
	scriptElectionTicks  = 5
)

// lowestDraw is a source of randomness for which IntN is always zero. A reader
// of a script can then tell at which tick a replica times out.
type lowestDraw struct{}

func (lowestDraw) Uint64() uint64 { return 1 << 32 }

// arguments are the words of a command after its name.
type arguments struct {
	script  *scriptedGroup
	words   []string          // those without an equals sign
	options map[string]string // those of the form name=value
}

func (a arguments) word(i int) string {
	if i >= len(a.words) {
		a.script.fatalf("argument %d is missing", i+1)
	}
	return a.words[i]
}

func (a arguments) number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		a.script.fatalf("%q is not a number", text)
	}
	return n
}

func (a arguments) option(name string, otherwise int) int {
	if text, ok := a.options[name]; ok {
		return a.number(text)
	}
	return otherwise
}

// list parses nodes that are separated by commas.
func (a arguments) list(text string) (nodes []NodeID) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		nodes = append(nodes, NodeID(a.number(word)))
	}
	return nodes
}

func (a arguments) members() Membership {
	return Membership{Voters: ids(a.list(a.options["voters"])...), Learners: ids(a.list(a.options["learners"])...)}
}

func (a arguments) nodeID(i int) NodeID { return NodeID(a.number(a.word(i))) }

func (a arguments) node(i int) *scriptedNode {
	n := a.script.node(a.nodeID(i))
	if n == nil {
		a.script.fatalf("there is no node %s", a.word(i))
	}
	return n
}

// nodes returns the nodes that the words name, or all if there are no words.
func (a arguments) nodes() (nodes []*scriptedNode) {
	if len(a.words) == 0 {
		return a.script.nodes
	}
	for i := range a.words {
		nodes = append(nodes, a.node(i))
	}
	return nodes
}

// execute runs one command, and returns its output.
func (s *scriptedGroup) execute(words []string) string {
	s.output.Reset()
	s.quiet = words[0] == "quietly" && len(words) > 1
	if s.quiet {
		words = words[1:]
	}
	a := arguments{script: s, options: map[string]string{}}
	for _, word := range words[1:] {
		if name, value, ok := strings.Cut(word, "="); ok {
			a.options[name] = value
		} else {
			a.words = append(a.words, word)
		}
	}
	command := commands[words[0]]
	if command == nil || s.cluster == nil && words[0] != "start" {
		s.fatalf("the command is unknown, or comes before start")
	}
	command(s, a)
	for _, n := range s.nodes {
		s.work(n)
	}
	return s.output.String()
}

// commands are described in testdata/README.md.
var commands = map[string]func(*scriptedGroup, arguments){
	"start":  (*scriptedGroup).start,
	"status": (*scriptedGroup).status,

	"campaign": func(_ *scriptedGroup, a arguments) { a.node(0).Campaign() },
	"elect":    func(s *scriptedGroup, a arguments) { s.elect(a.node(0)) },
	"propose":  (*scriptedGroup).propose,
	"change":   (*scriptedGroup).change,
	"transfer": func(_ *scriptedGroup, a arguments) { a.node(0).TransferLeadership(a.nodeID(1)) },
	"read":     func(s *scriptedGroup, a arguments) { s.read(a.node(0)) },
	"cut":      func(_ *scriptedGroup, a arguments) { a.node(0).CutLog(math.MaxInt64) },
	"snapshot": (*scriptedGroup).snapshot,

	"tick":      func(s *scriptedGroup, a arguments) { s.tick(a, func() {}) },
	"run":       func(s *scriptedGroup, a arguments) { s.tick(a, func() { s.settle(s.nodes) }) },
	"deliver":   func(s *scriptedGroup, a arguments) { s.deliver(s.takeMessages(a)) },
	"drop":      func(s *scriptedGroup, a arguments) { s.takeMessages(a) },
	"settle":    func(s *scriptedGroup, a arguments) { s.settle(a.nodes()) },
	"partition": (*scriptedGroup).partition,
	"block":     func(s *scriptedGroup, a arguments) { s.blocked[[2]NodeID{a.nodeID(0), a.nodeID(1)}] = true },
	"heal":      func(s *scriptedGroup, _ arguments) { clear(s.blocked) },

	"stall-disk":   func(_ *scriptedGroup, a arguments) { a.node(0).diskStalled = true },
	"resume-disk":  func(_ *scriptedGroup, a arguments) { a.node(0).diskStalled = false },
	"begin-write":  func(_ *scriptedGroup, a arguments) { a.node(0).beginWrite() },
	"sync":         func(s *scriptedGroup, a arguments) { s.sync(a.node(0)) },
	"stall-apply":  func(_ *scriptedGroup, a arguments) { a.node(0).applyStalled = true },
	"resume-apply": func(_ *scriptedGroup, a arguments) { a.node(0).applyStalled = false },

	"crash":     func(s *scriptedGroup, a arguments) { s.cluster.dead[a.node(0).id.Node] = true },
	"restart":   (*scriptedGroup).restart,
	"node-down": func(s *scriptedGroup, a arguments) { s.tellOthers((*Replica).NodeDown, a.nodeID(0)) },
	"node-up":   func(s *scriptedGroup, a arguments) { s.tellOthers((*Replica).NodeUp, a.nodeID(0)) },
	"space":     (*scriptedGroup).setSpace,
}

func (s *scriptedGroup) start(a arguments) {
	*s = scriptedGroup{
		t: s.t, where: s.where, quiet: true,
		cluster: newCluster(s.t, slices.Contains(a.words, "may-sleep"), Membership{}),
		blocked: map[[2]NodeID]bool{}, leaders: map[Term]NodeID{}, applied: map[Index]Term{},
	}
	config := s.cluster.config
	config.HeartbeatTicks = scriptHeartbeatTicks
	config.ElectionTicks = scriptElectionTicks
	config.Rand = rand.New(lowestDraw{})
	members := a.members()
	for _, id := range slices.Concat(members.Voters, members.Learners) {
		n := &scriptedNode{testReplica: s.cluster.join(id, firstPosition, members)}
		s.nodes = append(s.nodes, n)
		s.work(n)
	}
	if leader := s.node(NodeID(a.option("leader", 0))); leader != nil {
		s.elect(leader)
		s.settle(s.nodes)
	}
}

func (s *scriptedGroup) status(a arguments) {
	for _, n := range a.nodes() {
		if s.isDown(n.id.Node) {
			s.printf("%v: down", n.id.Node)
		} else {
			s.printf("%v: %s", n.id.Node, describeReplica(n.Replica))
		}
	}
}

// elect has n campaign and delivers the messages of the election, without
// printing them. The winner's first appends stay in the network.
func (s *scriptedGroup) elect(n *scriptedNode) {
	wasQuiet := s.quiet
	s.quiet = true
	// A replica whose term is behind learns the present one from its first attempt.
	for range 2 {
		n.Campaign()
		s.work(n)
		for s.deliver(s.take(isAboutVotes)) {
		}
	}
	s.quiet = wasQuiet
	s.printf("%v is %s", n.id.Node, describeRole(n.Replica))
	for _, m := range s.network {
		if m.From == n.id && m.term == n.term {
			s.printf("%s", describeMessage(m))
		}
	}
}

func isAboutVotes(m Message) bool {
	return slices.Contains([]messageKind{msgPreVote, msgPreVoteGrant, msgVote, msgVoteGrant, msgRefuse}, m.kind)
}

func (s *scriptedGroup) propose(a arguments) {
	data := a.word(1)
	if slices.Contains(a.words[2:], "large") {
		data += strings.Repeat(" ", maxEntryBytes-len(data))
	}
	if _, err := a.node(0).Propose([]byte(data)); err != nil {
		s.printf("error: %v", err)
	}
}

func (s *scriptedGroup) change(a arguments) {
	if err := a.node(0).change(a.members()); err != nil {
		s.printf("error: %v", err)
	}
}

func (s *scriptedGroup) read(n *scriptedNode) {
	n.waitingReads = append(n.waitingReads, scriptedRead{id: n.Read(), mustCover: s.highestCommit})
}

// snapshot does what the host does once a whole snapshot has arrived.
func (s *scriptedGroup) snapshot(a arguments) {
	from, to := a.node(0), a.node(1)
	if !to.WantsSnapshot(from.state) {
		s.printf("%v refuses the snapshot at %s", to.id.Node, describePosition(from.state))
		return
	}
	s.printf("%v installs the snapshot at %s", to.id.Node, describePosition(from.state))
	to.state = from.state
	to.stateMembers = from.stateMembers
	to.Restore(to.state, to.stateMembers)
}

func (s *scriptedGroup) tick(a arguments, afterEach func()) {
	for range a.option("ticks", 1) {
		for _, n := range a.nodes() {
			if !s.isDown(n.id.Node) {
				n.Tick()
				s.work(n)
			}
		}
		afterEach()
	}
}

// takeMessages removes from the network the messages that the arguments select.
func (s *scriptedGroup) takeMessages(a arguments) []Message {
	left := a.option("count", len(s.network))
	taken := s.take(func(m Message) bool {
		if len(a.words) > 0 && (m.From.Node != a.nodeID(0) || m.To.Node != a.nodeID(1)) {
			return false
		}
		left--
		return left >= 0
	})
	if len(taken) == 0 {
		s.fatalf("no such message is in the network")
	}
	return taken
}

func (s *scriptedGroup) partition(a arguments) {
	clear(s.blocked)
	side := a.list(a.word(0))
	for _, inside := range side {
		for _, n := range s.nodes {
			if outside := n.id.Node; !slices.Contains(side, outside) {
				s.blocked[[2]NodeID{inside, outside}] = true
				s.blocked[[2]NodeID{outside, inside}] = true
			}
		}
	}
}

func (s *scriptedGroup) restart(a arguments) {
	n := a.node(0)
	if slices.Contains(a.words, "without-state") {
		n.state = Position{}
		n.stateMembers = Membership{}
	}
	s.cluster.dead[n.id.Node] = false
	s.cluster.restart(n.testReplica)
	*n = scriptedNode{testReplica: n.testReplica, shown: observe(n.Replica)}
	n.diskStalled = false
	s.printf("%v: %s", n.id.Node, describeReplica(n.Replica))
}

func (s *scriptedGroup) tellOthers(news func(*Replica, NodeID), node NodeID) {
	for _, n := range s.nodes {
		if n.id.Node != node && !s.isDown(n.id.Node) {
			news(n.Replica, node)
		}
	}
}

// setSpace wakes the same replicas as the host does when a node's Space changes.
func (s *scriptedGroup) setSpace(a arguments) {
	n := a.node(0)
	space, ok := map[string]Space{"ample": SpaceAmple, "short": SpaceShort, "paused": SpacePaused}[a.word(1)]
	if !ok {
		s.fatalf("the space must be ample, short or paused")
	}
	s.cluster.space[n.id.Node] = space
	n.Wake()
	s.tellOthers((*Replica).NodeUp, n.id.Node)
}
