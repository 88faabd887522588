// Package lease holds two things: the Table of leases and their keys, which is part of
// the journal's replicated state, and the Timers by which each member tracks the leases'
// deadlines. It decides nothing and deletes no keys. The leader expires a lease by
// logging a record.
package lease

import (
	"bytes"
	"cmp"
	"iter"

	"github.com/tidwall/btree"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// MaxTTL is etcd's limit on a lease's TTL, in seconds.
const MaxTTL = 9_000_000_000

// Lease is a row of the Table.
type Lease struct {
	ID  mvcc.LeaseID
	TTL int64 // seconds
	// Keys is the number of keys that are attached to the lease.
	Keys int
	// RevocationMemory is the memory that the deletions of those keys would take in the
	// tail.
	RevocationMemory int64
	// Renewal identifies the latest grant or renewal, so that an expiry can tell whether it
	// has been overtaken.
	Renewal RenewalID
}

// RenewalID identifies a grant or a renewal. It is not stored or sent, so it can be
// compared only between a table and its clones.
type RenewalID uint64

// Key is a key that is attached to a lease. Size is the logical size of its latest
// version, which a deletion must record. So a revocation needs to read no region.
type Key struct {
	Lease mvcc.LeaseID
	Key   []byte
	Size  int64
}

// Table holds the leases that exist, and their keys. Only its owner may change or clone
// it. Any goroutine may read a clone that nobody changes.
type Table struct {
	leases      *btree.BTreeG[Lease]
	keys        *btree.BTreeG[Key]
	lastRenewal RenewalID
}

// NewTable returns an empty table.
func NewTable() *Table {
	options := btree.Options{NoLocks: true}
	return &Table{
		leases: btree.NewBTreeGOptions(func(a, b Lease) bool { return a.ID < b.ID }, options),
		keys: btree.NewBTreeGOptions(func(a, b Key) bool {
			return cmp.Or(cmp.Compare(a.Lease, b.Lease), bytes.Compare(a.Key, b.Key)) < 0
		}, options),
	}
}

// Clone returns an independent copy in constant time.
func (t *Table) Clone() *Table { return &Table{t.leases.Copy(), t.keys.Copy(), t.lastRenewal} }

// Get returns a lease if it exists.
func (t *Table) Get(id mvcc.LeaseID) (Lease, bool) { return t.leases.Get(Lease{ID: id}) }

// Exists reports whether Get would find a lease.
func (t *Table) Exists(id mvcc.LeaseID) bool {
	_, found := t.Get(id)
	return found
}

// Len returns the number of leases.
func (t *Table) Len() int { return t.leases.Len() }

// All yields the leases by ascending ID.
func (t *Table) All() iter.Seq[Lease] { return t.leases.Scan }

// Keys yields a lease's keys in ascending order.
func (t *Table) Keys(id mvcc.LeaseID) iter.Seq[Key] {
	return func(yield func(Key) bool) {
		t.keys.Ascend(Key{Lease: id}, func(k Key) bool { return k.Lease == id && yield(k) })
	}
}

// KeyFrom returns a lease's lowest key that is not below from, if it has one.
func (t *Table) KeyFrom(id mvcc.LeaseID, from []byte) (key []byte, found bool) {
	t.keys.Ascend(Key{Lease: id, Key: from}, func(k Key) bool {
		key, found = k.Key, k.Lease == id
		return false
	})
	return key, found
}

// Renew gives a lease a new RenewalID, and creates the lease if it does not exist.
func (t *Table) Renew(id mvcc.LeaseID, ttl int64) {
	old, _ := t.Get(id)
	t.lastRenewal++
	t.leases.Set(Lease{ID: id, TTL: ttl, Keys: old.Keys, RevocationMemory: old.RevocationMemory, Renewal: t.lastRenewal})
}

// Revoke removes a lease and all its keys, much faster than an ApplyWrite of each
// deletion would.
func (t *Table) Revoke(id mvcc.LeaseID) {
	t.leases.Delete(Lease{ID: id})
	t.keys.DeleteAscend(Key{Lease: id}, func(k Key) btree.Action {
		if k.Lease != id {
			return btree.Stop
		}
		return btree.Delete
	})
}

// ApplyWrite detaches a key that was written or deleted from its old lease, and attaches
// it to its new one, if it has one.
func (t *Table) ApplyWrite(w *mvcc.Write) {
	if w.ReplacedLease != 0 && w.ReplacedLease != w.Lease {
		if _, attached := t.keys.Delete(Key{Lease: w.ReplacedLease, Key: w.Key}); attached {
			t.addKeys(w.ReplacedLease, w.Key, -1)
		}
	}
	if w.Lease != 0 {
		t.Attach(Key{w.Lease, w.Key, w.Size()})
	}
}

// Attach adds a key to a lease, or updates its size. A key from a backup may name a
// lease that is gone. As in etcd it then belongs to no lease, even if that ID is granted
// again.
func (t *Table) Attach(k Key) {
	if !t.Exists(k.Lease) {
		return
	}
	k.Key = bytes.Clone(k.Key)
	if _, replaced := t.keys.Set(k); !replaced {
		t.addKeys(k.Lease, k.Key, 1)
	}
}

func (t *Table) addKeys(id mvcc.LeaseID, key []byte, n int) {
	if l, found := t.Get(id); found {
		l.Keys += n
		l.RevocationMemory += int64(n) * mvcc.DeletionMemory(key)
		t.leases.Set(l)
	}
}
