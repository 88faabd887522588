// Package backup is a whole cluster at one revision, on its way out of a
// member or into a new data directory. It knows nothing of etcd's file format.
package backup

import (
	"context"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// MaxRevision is the highest that a restore takes, which leaves the engine as many again.
const MaxRevision = mvcc.Revision(engine.Latest / 2)

// Contents is all of a cut but for its keys.
type Contents struct {
	// Compacted is mvcc.NeverCompacted before the first compaction.
	Revision, Compacted mvcc.Revision
	// Applied is the journal's entry at the cut. A restore does not keep it, nor Members.
	Applied raftimpl.Position
	Members []journal.Member
	Alarms  []journal.Alarm
	Leases  []Lease
	Auth    auth.Tables
}

// Lease is a lease without its keys, whose versions name it.
type Lease struct {
	ID  mvcc.LeaseID
	TTL int64 // seconds
}

// Source is a cluster at one revision, with its history.
type Source interface {
	Contents() Contents
	// Versions visits every version from the compaction point on, deletions
	// too, and at least those below it that a read at that point can see. They
	// come by ascending revision, and within one in the order of its events.
	// Their bytes last for the visit only.
	Versions(ctx context.Context, visit func(*mvcc.KeyValue) error) error
}
