package snapshot

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/lease"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// unknownVersion is the first storage version whose layout this package does not know.
var unknownVersion = semver.Version{Major: 3, Minor: 8}

// fileSource is a File as a backup.Source.
type fileSource struct {
	file     *File
	contents backup.Contents
	// bytes is the total size of the entries in bucketKeys, against which progress is reported.
	bytes int64
}

// Source returns the file's contents for a restore. It checks every entry first, so that the
// restore does not fail halfway. A bump above zero raises the revision by that much and compacts
// there, as --bump-revision with --mark-compacted does.
func (f *File) Source(ctx context.Context, bump uint64) (backup.Source, error) {
	if f.tx.Bucket([]byte(bucketKeys)) == nil || f.tx.Bucket([]byte(bucketMeta)) == nil {
		return nil, fmt.Errorf("%q is a bbolt database, but not a snapshot of etcd", f.path)
	}
	version, err := f.version()
	if err != nil {
		return nil, err
	}
	if version != nil && !version.LessThan(unknownVersion) {
		return nil, fmt.Errorf("%q has storage version %s, newer than this build reads; run a newer hmetcd", f.path, version)
	}
	s := &fileSource{file: f}
	for _, read := range []func() error{s.readCompaction, s.readLeases, s.readAlarms, s.readAuth} {
		if err := read(); err != nil {
			return nil, err
		}
	}
	last, missing, err := s.checkEntries(ctx)
	if err != nil {
		return nil, err
	}
	// The revision can be above the last entry's, because older etcds compact deletions away even
	// if they are the latest changes.
	top := max(last, s.contents.Compacted)
	if top > backup.MaxRevision || bump > uint64(backup.MaxRevision-top) {
		return nil, fmt.Errorf("revision %d with --bump-revision %d is above the highest that can be restored, %d", top, bump, backup.MaxRevision)
	}
	if bump > 0 {
		s.contents.Compacted = top + mvcc.Revision(bump)
	} else if missing != 0 {
		return nil, fmt.Errorf("%q lacks revision %d, which was never compacted; use another snapshot, "+
			"or give up the history with --bump-revision 1 --mark-compacted", f.path, missing)
	}
	s.contents.Revision = max(last, s.contents.Compacted, mvcc.FirstRevision)
	return s, nil
}

// checkEntries parses every version of every key. It returns the revision of the last, and a
// revision above the compaction point that has no entry, or zero if there is no such gap.
func (s *fileSource) checkEntries(ctx context.Context) (last, missing mvcc.Revision, err error) {
	f := s.file
	err = f.each(bucketKeys, func(key, value []byte) error {
		kv, _, err := parseVersion(key, value)
		if err != nil {
			return f.damaged(err)
		}
		if next := max(last, s.contents.Compacted, mvcc.FirstRevision) + 1; kv.Modified > next || kv.Modified == next && kv.Key == nil {
			missing = next
		}
		last = kv.Modified
		s.bytes = s.bytes + int64(len(key)+len(value))
		f.progress("checking", s.bytes, f.tx.Size())
		return ctx.Err()
	})
	return last, missing, err
}

func (s *fileSource) Contents() backup.Contents { return s.contents }

func (s *fileSource) Versions(ctx context.Context, visit func(*mvcc.KeyValue) error) error {
	var done int64
	return s.file.each(bucketKeys, func(key, value []byte) error {
		kv, _, err := parseVersion(key, value)
		if err == nil && kv.Key != nil {
			err = visit(&kv)
		}
		done += int64(len(key) + len(value))
		s.file.progress("restoring", done, s.bytes)
		return cmp.Or(err, ctx.Err())
	})
}

// parseVersion decodes and checks one entry of bucketKeys. For the empty entry with which etcdutl
// records a bumped revision, it returns that revision and no key.
func parseVersion(key, value []byte) (kv mvcc.KeyValue, deleted bool, err error) {
	if kv.Modified, deleted, err = parseRevisionKey(key); err != nil || len(value) == 0 && !deleted {
		return kv, false, err
	}
	var stored mvccpb.KeyValue
	err = proto.Unmarshal(value, &stored)
	kv.Key = stored.Key
	sound := err == nil && len(kv.Key) > 0 && kv.Modified > mvcc.FirstRevision
	if !deleted {
		kv.Value = mvcc.PlainValue(stored.Value)
		kv.Created = mvcc.Revision(stored.CreateRevision)
		kv.Version = stored.Version
		kv.Lease = mvcc.LeaseID(stored.Lease)
		sound = sound && stored.ModRevision == int64(kv.Modified) && kv.Version > 0 && kv.Created > 0 && kv.Created <= kv.Modified
	}
	if !sound {
		return kv, deleted, fmt.Errorf("a key at revision %d is malformed", kv.Modified)
	}
	return kv, deleted, nil
}

// readCompaction reads the compaction point. A compaction that etcd had scheduled and not finished
// counts too, as it does when etcd starts.
func (s *fileSource) readCompaction() error {
	s.contents.Compacted = mvcc.NeverCompacted
	for _, name := range []string{metaScheduled, metaFinished} {
		if value := s.file.get(bucketMeta, name); value != nil {
			rev, _, err := parseRevisionKey(value)
			if err != nil {
				return s.file.damaged(err)
			}
			s.contents.Compacted = max(s.contents.Compacted, rev)
		}
	}
	return nil
}

func (s *fileSource) readLeases() error {
	return s.file.each(bucketLeases, func(key, value []byte) error {
		m, err := parseMessage(value)
		l := backup.Lease{ID: mvcc.LeaseID(m[leaseID].number), TTL: int64(m[leaseTTL].number)}
		if err != nil || l.ID == 0 || string(key) != string(bigEndian(uint64(l.ID))) || l.TTL > lease.MaxTTL {
			return s.file.damaged(errors.New("a lease is malformed"))
		}
		l.TTL = max(l.TTL, 1)
		s.contents.Leases = append(s.contents.Leases, l)
		return nil
	})
}

func (s *fileSource) readAlarms() error {
	return s.file.each(bucketAlarms, func(key, _ []byte) error {
		var a pb.AlarmMember
		if proto.Unmarshal(key, &a) != nil {
			return s.file.damaged(errors.New("an alarm is malformed"))
		}
		s.contents.Alarms = append(s.contents.Alarms, journal.Alarm{Member: raftimpl.NodeID(a.MemberID), Type: a.Alarm})
		return nil
	})
}

func (s *fileSource) readAuth() (err error) {
	f := s.file
	t := &s.contents.Auth
	enabled := f.get(bucketAuth, authEnabled)
	revision := f.get(bucketAuth, authRevision)
	t.Enabled = string(enabled) == "\x01"
	if enabled != nil && !t.Enabled && string(enabled) != "\x00" || revision != nil && len(revision) != 8 {
		return f.damaged(errors.New("the state of auth is malformed"))
	}
	t.Revision = 1
	if revision != nil {
		t.Revision = max(binary.BigEndian.Uint64(revision), 1)
	}
	if t.Users, err = readNamed[authpb.User](f, bucketUsers); err == nil {
		t.Roles, err = readNamed[authpb.Role](f, bucketRoles)
	}
	return err
}

// named is a pointer to a user or a role.
type named[T any] interface {
	*T
	proto.Message
	GetName() []byte
}

// readNamed decodes a bucket of users or roles, each of which must be stored under its own name.
func readNamed[T any, M named[T]](f *File, bucket string) (all []M, err error) {
	err = f.each(bucket, func(key, value []byte) error {
		m := M(new(T))
		if proto.Unmarshal(value, m) != nil || string(m.GetName()) != string(key) {
			return f.damaged(fmt.Errorf("an entry of %s is malformed", bucket))
		}
		all = append(all, m)
		return nil
	})
	return all, err
}
