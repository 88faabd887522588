// Package trace names the moments of the protocols that a test may want to wait
// for, check, or aim a fault at. A node reports each within the step that causes
// it. A real node has no Tracer, and its reports go nowhere.
package trace

// Kind says what has happened.
type Kind uint8

// The steps of a merge, as its coordinator takes them.
const (
	MergeOpened Kind = iota + 1
	MergeVerdictProposed
	MergeCommitDecided
	MergeAbortDecided
	MergeCompleted
	MergeRolledBack
	// MergeResumed is a new leader taking over a merge that it found open.
	MergeResumed

	// The steps of a merge, as a replica applies them.
	ReplicaFroze
	ReplicaAcceptedMerge
	ReplicaAwaitsSource
	ReplicaAbsorbedSource
	ReplicaRolledBack
	// ReplicaLostSource is a merge's target dropping its state because this node no longer has the source.
	ReplicaLostSource

	// Splits and moves.
	ReplicaSplit
	RegionSplit
	ReplicasChanged
	RegionMoved
	ReplicaRemoved
	StoreRemoved

	// Snapshots and checkpoints.
	SnapshotRefused
	SnapshotStaged
	SnapshotInstalled
	// SnapshotReplacedReplica is the removal of a merged-away region's replica by a snapshot that covers its keys.
	SnapshotReplacedReplica
	// ReplicaConverted is a replica copying what format 1 stored into a fresh generation.
	ReplicaConverted
	JournalSnapshotInstalled
	JournalCheckpointed

	// Damage.
	ReplicaDamaged
	DamagedSnapshotSent
	ValueMended
	StoreScrubbed

	// Leadership and disk space.
	LeaderChanged
	NodePausing
	ShortageAlarmRaised
	ShortageAlarmCleared
)

var descriptions = [...]string{
	MergeOpened:              "opened a merge",
	MergeVerdictProposed:     "proposed a merge's verdict",
	MergeCommitDecided:       "the verdict is to commit a merge",
	MergeAbortDecided:        "the verdict is to abort a merge",
	MergeCompleted:           "merged two regions",
	MergeRolledBack:          "rolled back a merge",
	MergeResumed:             "resumed a merge",
	ReplicaFroze:             "a replica froze for a merge",
	ReplicaAcceptedMerge:     "a replica accepted a merge",
	ReplicaAwaitsSource:      "a replica waits for a merge's source to catch up",
	ReplicaAbsorbedSource:    "a replica absorbed its neighbour",
	ReplicaRolledBack:        "a replica rolled back a merge",
	ReplicaLostSource:        "a merge's source is gone from its target's node",
	ReplicaSplit:             "a replica split",
	RegionSplit:              "split a region",
	ReplicasChanged:          "a replica took a change of replicas",
	RegionMoved:              "moved a region",
	ReplicaRemoved:           "removed a replica",
	StoreRemoved:             "removed a store",
	SnapshotRefused:          "refused a snapshot",
	SnapshotStaged:           "staged a region snapshot",
	SnapshotInstalled:        "installed a region snapshot",
	SnapshotReplacedReplica:  "a snapshot replaced a merged-away replica",
	ReplicaConverted:         "converted a replica from format 1",
	JournalSnapshotInstalled: "installed a journal snapshot",
	JournalCheckpointed:      "wrote a checkpoint of the journal",
	ReplicaDamaged:           "a replica is damaged",
	DamagedSnapshotSent:      "sent a snapshot from a damaged store",
	ValueMended:              "mended a value",
	StoreScrubbed:            "scrubbed the store",
	LeaderChanged:            "the journal's leader changed",
	NodePausing:              "a node is pausing for lack of space",
	ShortageAlarmRaised:      "raised NOSPACE for a shortage",
	ShortageAlarmCleared:     "cleared a shortage's NOSPACE",
}

// String describes the kind for a person. Nothing may depend on the words.
func (k Kind) String() string { return descriptions[k] }

// Event is one moment on one node.
type Event struct {
	Kind Kind
	// Region is the region that it concerns, or a merge's source. It is zero for the journal and for the node as a whole.
	Region uint64
	// Merge is the ID of the merge that it is a step of, or zero.
	Merge uint64
}

// Tracer receives a node's events on the node's loop. It may be nil.
type Tracer func(Event)

// Emit reports an event.
func (t Tracer) Emit(e Event) {
	if t != nil {
		t(e)
	}
}
