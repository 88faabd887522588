// Package backup defines the Source, which is a whole cluster at one revision, and
// restores one into a new data directory. It also has the scratch files and the external
// sort that making a Source needs. It knows nothing of etcd's snapshot file format.
package backup

import (
	"context"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// MaxRevision is the highest revision that a restore accepts. It leaves half of the engine's
// versions for later writes.
const MaxRevision = mvcc.Revision(engine.Latest / 2)

// Contents is everything in a Source except the keys.
type Contents struct {
	// Compacted is mvcc.NeverCompacted before the first compaction.
	Revision, Compacted mvcc.Revision
	// Applied is the last entry of the journal that the backup includes. A restore keeps neither this nor Members.
	Applied raftimpl.Position
	Members []journal.Member
	Alarms  []journal.Alarm
	Leases  []Lease
	Auth    auth.Tables
}

// Lease is a lease without its keys. The versions of those keys name their lease.
type Lease struct {
	ID  mvcc.LeaseID
	TTL int64 // seconds
}

// Source is a cluster at one revision, with its history. A running member makes one to save a
// snapshot, and a snapshot file is read as one to restore it.
type Source interface {
	Contents() Contents
	// Versions visits every version from the compaction point on, deletions included. Of the
	// older versions it visits at least those that a read at the compaction point sees. They
	// come by ascending revision, and within a revision in the order of its events. Their
	// bytes are valid only during their visit.
	Versions(ctx context.Context, visit func(*mvcc.KeyValue) error) error
}
