package snapshot

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/backup"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	// writtenVersion is the storage version of the files that we write. etcd 3.7 has the same
	// layout as 3.6, and etcd refuses a version later than its own, so the lower one suits both.
	// Those before 3.6 do not look at it.
	writtenVersion = "3.6.0"
	pageBytes      = 4096
	// bbolt holds a whole transaction on the heap, so the writer commits after commitBytes,
	// counting putOverhead for each entry.
	commitBytes = 4 << 20
	putOverhead = 128
	chunkBytes  = 32 << 10
)

// TempFile is a snapshot that has been written to a temporary file, ready to send.
type TempFile struct {
	db   *bbolt.DB
	file *os.File // belongs to db
	size int64
}

// Build writes a source as a snapshot, to a file in scratch that lasts until Close.
func Build(ctx context.Context, source backup.Source, scratch *backup.Scratch) (*TempFile, error) {
	file, err := scratch.NewFile()
	if err != nil {
		return nil, fmt.Errorf("writing the snapshot: %w", err)
	}
	db, err := bbolt.Open(file.Name(), 0, &bbolt.Options{
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil },
		PageSize: pageBytes, NoSync: true, NoGrowSync: true, NoFreelistSync: true,
	})
	if err != nil {
		return nil, fmt.Errorf("writing the snapshot: %w", err)
	}
	t := &TempFile{db: db, file: file}
	if err := t.fill(ctx, source); err != nil {
		return nil, cmp.Or(fmt.Errorf("writing the snapshot: %w", err), t.Close())
	}
	return t, nil
}

func (t *TempFile) fill(ctx context.Context, source backup.Source) error {
	w := &writer{db: t.db}
	w.begin()
	w.putContents(source.Contents())
	w.putVersions(ctx, source)
	w.end()
	if w.err != nil {
		return w.err
	}
	// A bbolt database has the roots of its last two transactions. This empty one makes both of
	// them complete.
	return t.db.Update(func(tx *bbolt.Tx) error {
		t.size = tx.Size()
		return nil
	})
}

// Send passes the file to send in chunks, each with the number of bytes that remain. send may keep
// a chunk. As in etcd, the checksum follows as a chunk of its own, and is not counted.
func (t *TempFile) Send(send func(chunk []byte, remaining int64) error) error {
	sum := sha256.New()
	in := io.TeeReader(io.NewSectionReader(t.file, 0, t.size), sum)
	for remaining := t.size; remaining > 0; {
		chunk := make([]byte, min(remaining, chunkBytes))
		if _, err := io.ReadFull(in, chunk); err != nil {
			return fmt.Errorf("reading the snapshot back: %w", err)
		}
		remaining -= int64(len(chunk))
		if err := send(chunk, remaining); err != nil {
			return err
		}
	}
	return send(sum.Sum(nil), 0)
}

// Close frees the file. It may be called again, and during Send, which then fails.
func (t *TempFile) Close() error { return t.db.Close() }

// writer fills a database in transactions of bounded size. After the first failure it does nothing.
type writer struct {
	db     *bbolt.DB
	tx     *bbolt.Tx
	memory int
	err    error
}

func (w *writer) begin() {
	w.memory = 0
	if w.err == nil {
		w.tx, w.err = w.db.Begin(true)
	}
}

func (w *writer) end() {
	switch {
	case w.tx == nil:
	case w.err == nil:
		w.err = w.tx.Commit()
	default:
		_ = w.tx.Rollback() // It fails only if the transaction is over.
	}
	w.tx = nil
}

func (w *writer) put(bucket string, key, value []byte) {
	if w.err != nil {
		return
	}
	b := w.tx.Bucket([]byte(bucket))
	b.FillPercent = 1 // Keys come in order.
	w.err = b.Put(key, value)
	w.memory += len(key) + len(value) + putOverhead
	if w.memory >= commitBytes {
		w.end()
		w.begin()
	}
}

// checked takes the results of an encoding call, keeps its error, and returns its data.
func (w *writer) checked(data []byte, err error) []byte {
	w.err = cmp.Or(w.err, err)
	return data
}

func (w *writer) putVersions(ctx context.Context, source backup.Source) {
	last := mvcc.FirstRevision
	subRevision := uint64(0)
	err := source.Versions(ctx, func(kv *mvcc.KeyValue) error {
		subRevision++
		if kv.Modified != last {
			last = kv.Modified
			subRevision = 0
		}
		stored, err := kv.Proto()
		if err != nil {
			return err
		}
		if kv.Deleted() {
			stored.ModRevision = 0
		}
		w.put(bucketKeys, revisionKey(last, subRevision, kv.Deleted()), w.checked(proto.Marshal(stored)))
		return cmp.Or(w.err, ctx.Err())
	})
	w.err = cmp.Or(w.err, err)
	// etcdutl takes the last entry's revision for the snapshot's. If the real one is higher, an
	// empty entry records it, as etcdutl itself does for a bumped revision.
	if rev := source.Contents().Revision; last < rev {
		w.put(bucketKeys, revisionKey(rev, 0, false), nil)
	}
}

func (w *writer) putContents(c backup.Contents) {
	for _, name := range []string{
		bucketKeys, bucketMeta, bucketLeases, bucketAlarms, bucketCluster, bucketMembers, bucketRemoved, bucketAuth, bucketUsers, bucketRoles,
	} {
		if w.err == nil {
			_, w.err = w.tx.CreateBucket([]byte(name))
		}
	}
	w.put(bucketMeta, []byte(metaVersion), []byte(writtenVersion))
	w.put(bucketMeta, []byte(metaIndex), bigEndian(uint64(c.Applied.Index)))
	w.put(bucketMeta, []byte(metaTerm), bigEndian(uint64(c.Applied.Term)))
	if c.Compacted != mvcc.NeverCompacted {
		w.put(bucketMeta, []byte(metaScheduled), revisionKey(c.Compacted, 0, false))
		w.put(bucketMeta, []byte(metaFinished), revisionKey(c.Compacted, 0, false))
	}
	for _, l := range c.Leases {
		w.put(bucketLeases, bigEndian(uint64(l.ID)), encodeLease(l))
	}
	for _, a := range c.Alarms {
		w.put(bucketAlarms, w.checked(proto.Marshal(&pb.AlarmMember{MemberID: uint64(a.Member), Alarm: a.Type})), nil)
	}
	w.putMembers(c)
	w.putAuth(c)
}

func (w *writer) putMembers(c backup.Contents) {
	var state struct {
		Voters   []uint64 `json:"voters,omitempty"`
		Learners []uint64 `json:"learners,omitempty"`
	}
	for _, m := range c.Members {
		record := memberRecord{uint64(m.ID), m.PeerURLs, m.Learner, m.Name, m.ClientURLs}
		w.put(bucketMembers, strconv.AppendUint(nil, record.ID, 16), w.checked(json.Marshal(record)))
		if m.Learner {
			state.Learners = append(state.Learners, record.ID)
		} else {
			state.Voters = append(state.Voters, record.ID)
		}
	}
	w.put(bucketMeta, []byte(metaConfState), w.checked(json.Marshal(state)))
}

func (w *writer) putAuth(c backup.Contents) {
	if c.Auth.Enabled {
		w.put(bucketAuth, []byte(authEnabled), []byte{1})
	}
	w.put(bucketAuth, []byte(authRevision), bigEndian(c.Auth.Revision))
	for _, u := range c.Auth.Users {
		w.put(bucketUsers, u.Name, w.checked(proto.Marshal(u)))
	}
	for _, r := range c.Auth.Roles {
		w.put(bucketRoles, r.Name, w.checked(proto.Marshal(r)))
	}
}
