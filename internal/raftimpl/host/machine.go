package host

import "github.com/hmetcd/hmetcd/internal/raftimpl"

// Progress is how far a machine has come: the last entry it applied, and the
// group's members after that entry.
type Progress struct {
	raftimpl.Position
	Members raftimpl.Membership
}

// Machine is the state that a group replicates. The host calls it on the loop,
// never from within one of the Group's own methods.
type Machine interface {
	// Apply takes the next committed entries, all on this node's disk. A
	// proposal that was cut into fragments arrives whole, at the position of
	// its last fragment, and an EntryMembership is the last of its batch. The
	// machine calls Group.Applied when it is done, in this step or a later
	// one, and gets no other batch before that.
	Apply(entries []raftimpl.Entry)
	// StatusChanged says that the term, the leader or Transferring changed.
	StatusChanged(Status)
	// OpenSnapshot captures the state as of the last call of Group.Applied. No
	// Apply is outstanding, and no sink is between Prepare and its end.
	OpenSnapshot() SnapshotSource
	// ReceiveSnapshot prepares to take the state at p, beside the present one.
	// An error refuses the snapshot for now; the leader offers one again later.
	ReceiveSnapshot(p Progress, header []byte) (SnapshotSink, error)
}

// SnapshotSource yields a machine's state in chunks of about a megabyte.
type SnapshotSource interface {
	// Header is what the receiver needs to decide whether to take the snapshot.
	Header() []byte
	// Next runs in a job. It returns io.EOF, and no chunk, after the last one.
	Next() ([]byte, error)
	// Close runs on the loop, once, when no Next is running.
	Close()
}

// SnapshotSink stages an incoming snapshot beside the machine's present state. The host calls Write
// for each chunk, then Prepare, Commit and Install. At any point before Commit it may call Abort
// instead.
type SnapshotSink interface {
	// Write runs in a job, with each chunk once and in order. An error abandons the snapshot.
	Write(chunk []byte) error
	// Prepare runs on the loop after the last Write. No Apply is outstanding, and none begins before
	// Install or Abort. It calls ready, in this step or a later one, to say whether the snapshot can
	// still be installed.
	Prepare(ready func(bool))
	// Commit runs in a job and makes the snapshot the state that a restart
	// finds. An error stops the node, with neither Install nor Abort.
	Commit() error
	// Install runs on the loop after Commit, and makes the snapshot the present state.
	Install()
	// Abort runs on the loop, when no Write is running, and discards what was staged.
	Abort()
}

// Status is what a replica knows of its group's leadership.
type Status struct {
	Term   raftimpl.Term
	Leader raftimpl.NodeID // zero while unknown
	// Transferring is set on a leader that is transferring its leadership, and takes no proposals.
	Transferring bool
}
