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

// unknownVersion is the first etcd whose layout is not known.
var unknownVersion = semver.Version{Major: 3, Minor: 8}

// cut is a file as a backup.Source.
type cut struct {
	file     *File
	contents backup.Contents
	// bytes is the size of the entries, by which progress is counted.
	bytes int64
}

// Cut checks every entry, so that what it returns can be restored. A bump
// raises the revision by so much and compacts there.
func (f *File) Cut(ctx context.Context, bump uint64) (backup.Source, error) {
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
	c := &cut{file: f}
	for _, read := range []func() error{c.readCompaction, c.readLeases, c.readAlarms, c.readAuth} {
		if err := read(); err != nil {
			return nil, err
		}
	}
	last, missing, err := c.survey(ctx)
	if err != nil {
		return nil, err
	}
	// Older etcds compact deletions away, and with them the entries of the last revisions.
	top := max(last, c.contents.Compacted)
	if top > backup.MaxRevision || bump > uint64(backup.MaxRevision-top) {
		return nil, fmt.Errorf("revision %d with --bump-revision %d is above the highest that can be restored, %d", top, bump, backup.MaxRevision)
	}
	if bump > 0 {
		c.contents.Compacted = top + mvcc.Revision(bump)
	} else if missing != 0 {
		return nil, fmt.Errorf("%q lacks revision %d, which was never compacted; use another snapshot, "+
			"or give up the history with --bump-revision 1 --mark-compacted", f.path, missing)
	}
	c.contents.Revision = max(last, c.contents.Compacted, mvcc.FirstRevision)
	return c, nil
}

// survey returns the revision of the last entry, and one that should have an entry and has none, or zero.
func (c *cut) survey(ctx context.Context) (last, missing mvcc.Revision, err error) {
	f := c.file
	err = f.each(bucketKeys, func(key, value []byte) error {
		kv, _, err := parseVersion(key, value)
		if err != nil {
			return f.damaged(err)
		}
		if next := max(last, c.contents.Compacted, mvcc.FirstRevision) + 1; kv.Modified > next || kv.Modified == next && kv.Key == nil {
			missing = next
		}
		last, c.bytes = kv.Modified, c.bytes+int64(len(key)+len(value))
		f.progress("checking", c.bytes, f.tx.Size())
		return ctx.Err()
	})
	return last, missing, err
}

func (c *cut) Contents() backup.Contents { return c.contents }

func (c *cut) Versions(ctx context.Context, visit func(*mvcc.KeyValue) error) error {
	var done int64
	return c.file.each(bucketKeys, func(key, value []byte) error {
		kv, _, err := parseVersion(key, value)
		if err == nil && kv.Key != nil {
			err = visit(&kv)
		}
		done += int64(len(key) + len(value))
		c.file.progress("restoring", done, c.bytes)
		return cmp.Or(err, ctx.Err())
	})
}

// parseVersion returns no key for the empty entry that holds a bumped revision.
func parseVersion(key, value []byte) (kv mvcc.KeyValue, deleted bool, err error) {
	if kv.Modified, deleted, err = parseRevisionKey(key); err != nil || len(value) == 0 && !deleted {
		return kv, false, err
	}
	var stored mvccpb.KeyValue
	err = proto.Unmarshal(value, &stored)
	kv.Key = stored.Key
	sound := err == nil && len(kv.Key) > 0 && kv.Modified > mvcc.FirstRevision
	if !deleted {
		kv.Value, kv.Created, kv.Version, kv.Lease = stored.Value, mvcc.Revision(stored.CreateRevision), stored.Version, mvcc.LeaseID(stored.Lease)
		sound = sound && stored.ModRevision == int64(kv.Modified) && kv.Version > 0 && kv.Created > 0 && kv.Created <= kv.Modified
	}
	if !sound {
		return kv, deleted, fmt.Errorf("a key at revision %d is malformed", kv.Modified)
	}
	return kv, deleted, nil
}

// readCompaction counts one that etcd had not finished, as etcd does when it starts.
func (c *cut) readCompaction() error {
	c.contents.Compacted = mvcc.NeverCompacted
	for _, name := range []string{metaScheduled, metaFinished} {
		if value := c.file.get(bucketMeta, name); value != nil {
			rev, _, err := parseRevisionKey(value)
			if err != nil {
				return c.file.damaged(err)
			}
			c.contents.Compacted = max(c.contents.Compacted, rev)
		}
	}
	return nil
}

func (c *cut) readLeases() error {
	return c.file.each(bucketLeases, func(key, value []byte) error {
		m, err := parseMessage(value)
		l := backup.Lease{ID: mvcc.LeaseID(m[leaseID].number), TTL: int64(m[leaseTTL].number)}
		if err != nil || l.ID == 0 || string(key) != string(bigEndian(uint64(l.ID))) || l.TTL > lease.MaxTTL {
			return c.file.damaged(errors.New("a lease is malformed"))
		}
		l.TTL = max(l.TTL, 1)
		c.contents.Leases = append(c.contents.Leases, l)
		return nil
	})
}

func (c *cut) readAlarms() error {
	return c.file.each(bucketAlarms, func(key, _ []byte) error {
		var a pb.AlarmMember
		if proto.Unmarshal(key, &a) != nil {
			return c.file.damaged(errors.New("an alarm is malformed"))
		}
		c.contents.Alarms = append(c.contents.Alarms, journal.Alarm{Member: raftimpl.NodeID(a.MemberID), Type: a.Alarm})
		return nil
	})
}

func (c *cut) readAuth() (err error) {
	f, t := c.file, &c.contents.Auth
	enabled, revision := f.get(bucketAuth, authEnabled), f.get(bucketAuth, authRevision)
	if t.Enabled = string(enabled) == "\x01"; enabled != nil && !t.Enabled && string(enabled) != "\x00" || revision != nil && len(revision) != 8 {
		return f.damaged(errors.New("the state of auth is malformed"))
	}
	if t.Revision = 1; revision != nil {
		t.Revision = max(binary.BigEndian.Uint64(revision), 1)
	}
	if t.Users, err = readNamed[authpb.User](f, bucketUsers); err == nil {
		t.Roles, err = readNamed[authpb.Role](f, bucketRoles)
	}
	return err
}

type named[T any] interface {
	*T
	proto.Message
	GetName() []byte
}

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
