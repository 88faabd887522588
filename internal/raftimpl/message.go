package raftimpl

import (
	"bytes"
	"math"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// messageKind is part of the peer protocol. Each kind names the fields it uses.
type messageKind byte

const (
	// msgAppend carries entries that follow position, commit.Index, round, and
	// in index what all live followers hold. Without entries it is a heartbeat,
	// a probe or a commit notice. If urgent, it wants an answer at once.
	msgAppend messageKind = iota
	// msgAccept says that the logs match through position.Index, and on disk
	// through index. Like the next two, it echoes round.
	msgAccept
	// msgReject gives in position the last entry that may match.
	msgReject
	// msgNeedSnapshot comes from a replica whose machine has no usable state.
	msgNeedSnapshot
	// msgPreVote asks who would vote in term for a log that ends at position.
	msgPreVote
	msgPreVoteGrant
	// msgVote asks in earnest. If urgent, the leader itself called the election.
	msgVote
	msgVoteGrant
	// msgRefuse turns down a candidate or an outdated leader.
	msgRefuse
	// msgTimeoutNow hands leadership over.
	msgTimeoutNow
	// msgRead asks for a read index, with a ReadID in round.
	msgRead
	// msgReadReply answers in index.
	msgReadReply
	// msgPoke asks the leader, of whatever term, for a heartbeat.
	msgPoke
)

// Message goes from one replica of a group to another. A zero To means
// whichever replica any node has.
type Message struct {
	From, To ReplicaID

	kind     messageKind
	term     Term
	position Position
	// commit is a proof for ProveCommit if it has a term.
	commit  Position
	index   Index
	round   uint64
	urgent  bool
	sleep   bool // the leader offers to sleep, or the follower does sleep
	entries []Entry
}

// Summons reports whether a leader or candidate sent m, and so takes its
// addressee for a member.
func (m *Message) Summons() bool {
	return m.kind == msgAppend || m.kind == msgPreVote || m.kind == msgVote
}

// ForAnySerial reports whether m is for whichever replica the node has.
func (m *Message) ForAnySerial() bool { return m.kind == msgPoke }

// Size is an upper bound of the encoding's length.
func (m *Message) Size() int {
	const withoutEntries = 112
	size := withoutEntries
	for _, e := range m.entries {
		size += e.size()
	}
	return size
}

// Detach copies the entries' data, so that they keep no larger buffer alive.
func (m *Message) Detach() {
	for i := range m.entries {
		m.entries[i].Data = bytes.Clone(m.entries[i].Data)
	}
}

// Encode appends m to w, without the nodes: the transport knows them.
func (m *Message) Encode(w *wire.Writer) {
	w.Byte(byte(m.kind))
	w.Uint(uint64(m.From.Serial))
	w.Uint(uint64(m.To.Serial))
	w.Uint(uint64(m.term))
	m.position.Encode(w)
	m.commit.Encode(w)
	w.Uint(uint64(m.index))
	w.Uint(m.round)
	w.Bool(m.urgent)
	w.Bool(m.sleep)
	w.Count(len(m.entries))
	for _, e := range m.entries {
		e.Encode(w)
	}
}

// DecodeMessage reads what Message.Encode wrote. Entries alias the input.
func DecodeMessage(r *wire.Reader, from, to NodeID) Message {
	m := Message{
		kind:     messageKind(r.Byte()),
		From:     ReplicaID{from, Serial(r.Uint())},
		To:       ReplicaID{to, Serial(r.Uint())},
		term:     Term(r.Uint()),
		position: DecodePosition(r),
		commit:   DecodePosition(r),
		index:    Index(r.Uint()),
		round:    r.Uint(),
		urgent:   r.Bool(),
		sleep:    r.Bool(),
	}
	if m.kind > msgPoke || m.term > math.MaxInt64 || m.position.Index > math.MaxInt64 {
		r.Fail()
	}
	count := r.Count()
	if count > maxMessageEntries {
		r.Fail()
		return m
	}
	m.entries = make([]Entry, count)
	previous := m.position
	for i := range m.entries {
		e := DecodeEntry(r)
		if e.Index != previous.Index+1 || e.Term < previous.Term || e.Term > m.term {
			r.Fail()
		}
		m.entries[i], previous = e, e.Position
	}
	return m
}
