// Package snapshot reads and writes etcd's snapshot files, which are a bbolt database followed by
// its SHA-256. It also reads the member's identity from the WAL that etcdutl snapshot restore
// leaves.
//
// It converts between those files and a backup.Source. It never touches a running member or one of
// our data directories, which is package backup's job.
package snapshot

import (
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// These are the buckets of etcd's database, with their keys and values.
const (
	bucketKeys    = "key"   // revisionKey → mvccpb.KeyValue
	bucketMeta    = "meta"  // the meta keys
	bucketLeases  = "lease" // ID → encodeLease
	bucketAlarms  = "alarm" // etcdserverpb.AlarmMember → nothing
	bucketCluster = "cluster"
	bucketMembers = "members" // ID in hexadecimal → memberRecord
	bucketRemoved = "members_removed"
	bucketAuth    = "auth"      // the auth keys
	bucketUsers   = "authUsers" // name → authpb.User
	bucketRoles   = "authRoles" // name → authpb.Role
)

const (
	metaScheduled = "scheduledCompactRev"
	metaFinished  = "finishedCompactRev"
	metaIndex     = "consistent_index"
	metaTerm      = "term"
	metaConfState = "confState"
	metaVersion   = "storageVersion"

	authEnabled  = "authEnabled"
	authRevision = "authRevision"
)

// A database's size is a multiple of sectorBytes, so a file's size tells whether a checksum follows
// the database.
const sectorBytes = 512

// A revisionKey is the revision, an underscore and the place within the revision. A deletion's has a mark.
const (
	// A key in bucketKeys is the revision, an underscore and the sub-revision, which counts the
	// changes within that revision. A deletion's key ends with tombstoneSuffix.
	revisionKeyBytes = 8 + 1 + 8
	tombstoneSuffix  = 't'
)

func revisionKey(rev mvcc.Revision, subRevision uint64, deleted bool) []byte {
	key := binary.BigEndian.AppendUint64(make([]byte, 0, revisionKeyBytes+1), uint64(rev))
	key = binary.BigEndian.AppendUint64(append(key, '_'), subRevision)
	if deleted {
		key = append(key, tombstoneSuffix)
	}
	return key
}

func parseRevisionKey(key []byte) (rev mvcc.Revision, deleted bool, err error) {
	deleted = len(key) == revisionKeyBytes+1 && key[revisionKeyBytes] == tombstoneSuffix
	if len(key) != revisionKeyBytes && !deleted || key[8] != '_' || key[0] >= 0x80 {
		return 0, false, errors.New("a revision is malformed")
	}
	return mvcc.Revision(binary.BigEndian.Uint64(key)), deleted, nil
}

func bigEndian(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// memberRecord is a member as etcd encodes it in JSON, both in its database and in its WAL.
type memberRecord struct {
	ID         uint64   `json:"id"`
	PeerURLs   []string `json:"peerURLs"`
	Learner    bool     `json:"isLearner,omitempty"`
	Name       string   `json:"name,omitempty"`
	ClientURLs []string `json:"clientURLs,omitempty"`
}

// The fields of a lease.
const (
	// These are the protobuf field numbers of etcd's lease record.
	leaseID  = 1
	leaseTTL = 2
)

func encodeLease(l backup.Lease) []byte {
	data := protowire.AppendVarint(protowire.AppendTag(nil, leaseID, protowire.VarintType), uint64(l.ID))
	return protowire.AppendVarint(protowire.AppendTag(data, leaseTTL, protowire.VarintType), uint64(l.TTL))
}

// message holds fields 1 to 4 of a protobuf message, by number. It stands in for the few types that
// only etcd's server module declares, which we do not import.
type message [5]struct {
	number uint64
	bytes  []byte
}

func parseMessage(data []byte) (m message, err error) {
	for len(data) > 0 {
		field, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return m, protowire.ParseError(size)
		}
		_, _, tag := protowire.ConsumeTag(data)
		switch {
		case int(field) >= len(m):
		case kind == protowire.VarintType:
			m[field].number, _ = protowire.ConsumeVarint(data[tag:])
		case kind == protowire.BytesType:
			m[field].bytes, _ = protowire.ConsumeBytes(data[tag:])
		}
		data = data[size:]
	}
	return m, nil
}
