package mvcc

import (
	"errors"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// Revision is etcd's revision, which rises by one with each change. An empty store is at FirstRevision.
type Revision int64

// FirstRevision is the revision of a store that nothing has changed.
const FirstRevision Revision = 1

// NeverCompacted is the compaction point before the first compaction. As in
// etcd it lies below zero, so that compacting at revision 0 succeeds once.
const NeverCompacted Revision = -1

// LeaseID names a lease. Zero means none.
type LeaseID int64

// The ways in which a request that is well formed can fail.
var (
	ErrCompacted      = errors.New("the revision has been compacted")
	ErrFutureRevision = errors.New("the revision is in the future")
	ErrKeyNotFound    = errors.New("the key does not exist")
	ErrLeaseNotFound  = errors.New("the lease does not exist")
)

// KeyValue is one version of a key. Its bytes are shared and never change.
type KeyValue struct {
	Key   []byte
	Value Value
	// Created is the revision that created the key, and Modified is the one that wrote this version.
	Created  Revision
	Modified Revision
	// Version counts the puts since the key was created. Zero marks a
	// deletion, which has only Key and Modified.
	Version int64
	Lease   LeaseID
}

// Deleted reports whether this version ends the key.
func (kv *KeyValue) Deleted() bool { return kv.Version == 0 }

// Size is the version's logical bytes, which is what quotas and regions count.
func (kv *KeyValue) Size() int64 { return int64(len(kv.Key)) + kv.Value.size }

// StoredSize is the bytes of the key, and of the value in its present form.
func (kv *KeyValue) StoredSize() int64 { return int64(len(kv.Key) + len(kv.Value.stored)) }

// Own replaces the key and value with copies, in one allocation, so that they keep no larger buffer in memory.
func (kv *KeyValue) Own() {
	n := len(kv.Key)
	owned := append(append(make([]byte, 0, kv.StoredSize()), kv.Key...), kv.Value.stored...)
	kv.Key, kv.Value.stored = owned[:n:n], owned[n:]
}

// Proto returns the version in etcd's API type. That shares its bytes, unless the value had to be expanded.
func (kv *KeyValue) Proto() (*mvccpb.KeyValue, error) {
	out := new(mvccpb.KeyValue)
	return out, kv.fillProto(out)
}

func (kv *KeyValue) fillProto(out *mvccpb.KeyValue) (err error) {
	out.Key, out.CreateRevision, out.ModRevision = kv.Key, int64(kv.Created), int64(kv.Modified)
	out.Version, out.Lease = kv.Version, int64(kv.Lease)
	out.Value, err = kv.Value.Bytes()
	return err
}

// writeOverhead is the memory that a write takes besides its key and value.
const writeOverhead = 160

// Write is a version together with the size and the lease of the version that it replaces.
// With those, applying it can keep sizes and leases' keys up to date without a read.
type Write struct {
	KeyValue
	// ReplacedSize is zero if the key did not exist.
	ReplacedSize  int64
	ReplacedLease LeaseID
}

// Clone copies the write and its bytes, so that it keeps no larger buffer in memory.
func (w *Write) Clone() *Write {
	c := *w
	c.Own()
	return &c
}

// keyDelta is the write's effect on the number of keys: 1 if it creates one, and -1 if it deletes one.
func (w *Write) keyDelta() int64 {
	switch w.Version {
	case 0:
		return -1
	case 1:
		return 1
	}
	return 0
}

// Memory estimates the bytes that the write takes in a tail.
func (w *Write) Memory() int64 { return w.StoredSize() + writeOverhead }

// DeletionMemory is the Memory of a write that deletes key.
func DeletionMemory(key []byte) int64 { return int64(len(key)) + writeOverhead }

// Garbage is the logical bytes that a compaction at the write's revision frees: the version
// that it replaces, and the write itself if it is a deletion.
func (w *Write) Garbage() int64 {
	if w.Deleted() {
		return w.ReplacedSize + w.Size()
	}
	return w.ReplacedSize
}

// Change is what one request did to the keys: at most one write for each, in
// the order of the request's operations.
type Change struct {
	Revision Revision
	Writes   []Write
}
