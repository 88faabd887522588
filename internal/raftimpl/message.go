package raftimpl

import (
	"bytes"
	"math"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// messageKind says what a message is for. The values are part of the peer protocol. The comment on
// each kind names the fields of Message that it uses.
type messageKind byte

const (
	// msgAppend is the paper's AppendEntries. It carries the entries that follow position, the
	// leader's commit index in commit.Index, its read round in round, and its value of Replicated in
	// index. Without entries it is a heartbeat, a probe or a commit notice. If urgent is set, the
	// follower answers at once and does not wait for a sync.
	msgAppend messageKind = iota
	// msgAccept says that the follower's log matches the leader's through position.Index, and is on
	// its disk through index. Like the next two kinds, it echoes the leader's round.
	msgAccept
	// msgReject says that an append did not fit the follower's log. position is the follower's last
	// entry that may match.
	msgReject
	// msgNeedSnapshot answers an append to a replica whose machine has no usable state.
	msgNeedSnapshot
	// msgPreVote asks whether the receiver would vote, in term, for a log that ends at position.
	msgPreVote
	// msgPreVoteGrant says yes, and repeats that term.
	msgPreVoteGrant
	// msgVote is the paper's RequestVote, for a log that ends at position. If urgent is set, the
	// leader asked for this election in order to transfer its leadership.
	msgVote
	// msgVoteGrant gives the sender's vote of this term to the receiver.
	msgVoteGrant
	// msgRefuse turns down a pre-vote or a vote, or tells a leader that its term is over.
	msgRefuse
	// msgTimeoutNow transfers leadership: the receiver campaigns at once.
	msgTimeoutNow
	// msgRead asks the leader for a read index, with a ReadID in round.
	msgRead
	// msgReadReply has the read index in index, and repeats the ReadID in round.
	msgReadReply
	// msgWake asks the leader, of whatever term, to wake up and send a heartbeat.
	msgWake
)

// Message goes from one replica of a group to another. If To is zero, it goes to the group's replica
// on every live node.
type Message struct {
	From, To ReplicaID

	kind     messageKind
	term     Term
	position Position
	// commit is an entry that the sender knows to be committed. If it has a term, the receiver
	// passes it to ProveCommit. An append sets only the index.
	commit Position
	index  Index
	round  uint64
	urgent bool
	// sleep is set in an append if the leader offers to sleep, and in an acknowledgement if the follower sleeps.
	sleep   bool
	entries []Entry
}

// IsFromLeaderOrCandidate reports whether m is an append or a request for a vote. Its sender then
// takes the receiver for a member of the group.
func (m *Message) IsFromLeaderOrCandidate() bool {
	return m.kind == msgAppend || m.kind == msgPreVote || m.kind == msgVote
}

// ForAnySerial reports whether m is for whichever replica of the group the node has, whatever its Serial.
func (m *Message) ForAnySerial() bool { return m.kind == msgWake }

// Size is an upper bound of the encoding's length.
func (m *Message) Size() int {
	const withoutEntries = 112
	size := withoutEntries
	for _, e := range m.entries {
		size += e.size()
	}
	return size
}

// Detach copies the entries' data, so that the log does not keep alive the larger buffer from which m was decoded.
func (m *Message) Detach() {
	for i := range m.entries {
		m.entries[i].Data = bytes.Clone(m.entries[i].Data)
	}
}

// Encode appends m to w. It leaves out the sender's and the receiver's node, which the transport knows.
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
	if m.kind > msgWake || m.term > math.MaxInt64 || m.position.Index > math.MaxInt64 {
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
		m.entries[i] = e
		previous = e.Position
	}
	return m
}
