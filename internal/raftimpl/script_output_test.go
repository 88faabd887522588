package raftimpl

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// observation is the part of a replica's state whose changes a script prints.
type observation struct {
	role         string
	log          Stored
	commit       Index
	asleep       bool
	transferring bool
	needSnapshot []ReplicaID
}

func observe(r *Replica) observation {
	return observation{describeRole(r), r.Stored(), r.CommitIndex(), r.Asleep(), r.Transferring(), r.FollowersNeedingSnapshot()}
}

func (now observation) changesSince(before observation) (changes []string) {
	note := func(happened bool, change string) {
		if happened {
			changes = append(changes, change)
		}
	}
	truncated := slices.DeleteFunc(slices.Clone(before.log.Entries), func(old Entry) bool {
		isKept := slices.ContainsFunc(now.log.Entries, func(e Entry) bool { return e.Position == old.Position })
		return isKept || old.Index <= now.log.Cut.Index
	})
	sameRole := now.role == before.role
	note(before.asleep && !now.asleep, "wakes")
	note(!sameRole, "is "+now.role)
	note(len(truncated) > 0, "truncates "+describeEntries(truncated))
	note(now.commit != before.commit, fmt.Sprint("commits through ", now.commit))
	note(now.transferring && !before.transferring, "begins a transfer")
	note(sameRole && before.transferring && !now.transferring, "gives up the transfer")
	note(len(now.needSnapshot) > len(before.needSnapshot), "must send a snapshot to "+describeNodes(now.needSnapshot))
	note(sameRole && len(now.needSnapshot) < len(before.needSnapshot), "need not send that snapshot any more")
	note(now.asleep && !before.asleep, "sleeps")
	return changes
}

func describeRole(r *Replica) string {
	role := [...]string{roleFollower: "follower", rolePreCandidate: "pre-candidate", roleCandidate: "candidate", roleLeader: "leader"}[r.role]
	if r.role == roleFollower && r.leader != (ReplicaID{}) {
		role += " of " + r.leader.Node.String()
	}
	return fmt.Sprintf("%s in term %d", role, r.term)
}

func describeReplica(r *Replica) string {
	text := describeRole(r) + ","
	if r.log.cut != firstPosition {
		text += " cut=" + describePosition(r.log.cut)
	}
	text += fmt.Sprintf(" log=%s commit=%d applied=%d", describeEntries(r.log.entries), r.log.commit, r.log.applied)
	if r.asleep {
		text += " asleep"
	}
	return text
}

func describePosition(p Position) string { return fmt.Sprintf("%d@%d", p.Index, p.Term) }

func describeNodes(ids []ReplicaID) string {
	var nodes []string
	for _, id := range ids {
		nodes = append(nodes, id.Node.String())
	}
	return strings.Join(nodes, ",")
}

func describeEntries(entries []Entry) string {
	var texts []string
	for _, e := range entries {
		text := describePosition(e.Position)
		switch e.Kind {
		case EntryCommand, EntryFragment:
			text += ":" + strings.TrimSpace(string(e.Data))
		case EntryMembership:
			members := DecodeMembership(wire.NewReader(e.Data))
			text += ":voters=" + describeNodes(members.Voters)
			if len(members.Learners) > 0 {
				text += ";learners=" + describeNodes(members.Learners)
			}
		case EntryEmpty:
		}
		texts = append(texts, text)
	}
	return "[" + strings.Join(texts, " ") + "]"
}

// describeWrite lists what a write changes on the disk.
func describeWrite(disk, w Stored) string {
	var f fields
	f.addIf(w.State.Term != disk.State.Term, "term=%d", w.State.Term)
	f.addIf(w.State.Vote != ReplicaID{} && (w.State.Vote != disk.State.Vote || w.State.Term != disk.State.Term), "vote=%v", w.State.Vote.Node)
	f.addIf(w.Cut != disk.Cut, "cut=%s", describePosition(w.Cut))
	f.addIf(len(w.Entries) > 0, "%s", describeEntries(w.Entries))
	f.addIf(w.State.Commit != disk.State.Commit, "commit=%d", w.State.Commit)
	f.addIf(len(f) == 0, "nothing new")
	return strings.Join(f, " ")
}

var messageNames = [...]string{
	msgAppend: "Append", msgAccept: "Accept", msgReject: "Reject", msgNeedSnapshot: "NeedSnapshot",
	msgPreVote: "PreVote", msgPreVoteGrant: "PreVoteGrant", msgVote: "Vote", msgVoteGrant: "VoteGrant", msgRefuse: "Refuse",
	msgTimeoutNow: "TimeoutNow", msgRead: "Read", msgReadReply: "ReadReply", msgWake: "Wake",
}

// firstReadID is where every replica of a script starts its read IDs.
var firstReadID = uint64(newReads(rand.New(lowestDraw{})).asked)

func describeMessage(m Message) string {
	var f fields
	f.add("%v -> %v %s term=%d", m.From.Node, m.To.Node, messageNames[m.kind], m.term)
	switch m.kind {
	case msgAppend:
		f.add("prev=%s", describePosition(m.position))
		f.addIf(len(m.entries) > 0, "%s", describeEntries(m.entries))
		f.add("commit=%d", m.commit.Index)
		f.addIf(m.urgent, "answer-now")
	case msgAccept:
		f.add("matched=%d synced=%d", m.position.Index, m.index)
	case msgReject:
		f.add("hint=%s", describePosition(m.position))
	case msgPreVote, msgVote:
		f.add("last=%s", describePosition(m.position))
		f.addIf(m.urgent, "transfer")
	case msgRead, msgReadReply:
		f.add("id=%d", m.round-firstReadID)
		f.addIf(m.kind == msgReadReply, "index=%d", m.index)
		return strings.Join(f, " ")
	default:
	}
	f.addIf(m.commit.Term != 0, "committed=%s", describePosition(m.commit))
	f.addIf(m.round != 0, "round=%d", m.round)
	f.addIf(m.sleep, "sleep")
	return strings.Join(f, " ")
}

// fields collects the parts of one line of output.
type fields []string

func (f *fields) add(format string, args ...any) { *f = append(*f, fmt.Sprintf(format, args...)) }

func (f *fields) addIf(wanted bool, format string, args ...any) {
	if wanted {
		f.add(format, args...)
	}
}
