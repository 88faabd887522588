// Package snapshot reads and writes etcd's snapshot files: a bbolt database
// followed by its SHA-256. It knows nothing of members or data directories of ours.
package snapshot

import (
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// The buckets.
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

// A database's size is a multiple of sectorBytes, which is how a checksum behind it is told.
const sectorBytes = 512

// A revisionKey is the revision, an underscore and the place within the revision. A deletion's has a mark.
const (
	revisionKeyBytes = 8 + 1 + 8
	deletionMark     = 't'
)

func revisionKey(rev mvcc.Revision, place uint64, deleted bool) []byte {
	key := binary.BigEndian.AppendUint64(make([]byte, 0, revisionKeyBytes+1), uint64(rev))
	key = binary.BigEndian.AppendUint64(append(key, '_'), place)
	if deleted {
		key = append(key, deletionMark)
	}
	return key
}

func parseRevisionKey(key []byte) (rev mvcc.Revision, deleted bool, err error) {
	deleted = len(key) == revisionKeyBytes+1 && key[revisionKeyBytes] == deletionMark
	if len(key) != revisionKeyBytes && !deleted || key[8] != '_' || key[0] >= 0x80 {
		return 0, false, errors.New("a revision is malformed")
	}
	return mvcc.Revision(binary.BigEndian.Uint64(key)), deleted, nil
}

func bigEndian(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// memberRecord is a member in JSON, in the database and in etcd's WAL.
type memberRecord struct {
	ID         uint64   `json:"id"`
	PeerURLs   []string `json:"peerURLs"`
	Learner    bool     `json:"isLearner,omitempty"`
	Name       string   `json:"name,omitempty"`
	ClientURLs []string `json:"clientURLs,omitempty"`
}

// The fields of a lease.
const (
	leaseID  = 1
	leaseTTL = 2
)

func encodeLease(l backup.Lease) []byte {
	data := protowire.AppendVarint(protowire.AppendTag(nil, leaseID, protowire.VarintType), uint64(l.ID))
	return protowire.AppendVarint(protowire.AppendTag(data, leaseTTL, protowire.VarintType), uint64(l.TTL))
}

// message is the first fields of a protobuf message, by number. It stands in
// for the few types that only etcd's server module declares.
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
