// Package lease holds the replicated table of leases and their keys, and each
// member's own reckoning of when they end. It decides and deletes nothing.
package lease

import (
	"bytes"
	"cmp"
	"iter"

	"github.com/tidwall/btree"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// MaxTTL is etcd's limit, in seconds.
const MaxTTL = 9_000_000_000

// Lease is a row of the Table.
type Lease struct {
	ID   mvcc.LeaseID
	TTL  int64 // seconds
	Keys int
	// RevocationMemory is the tail memory that deleting the keys would take.
	RevocationMemory int64
	// Renewal changes with each grant and renewal, so that an expiry can tell
	// whether it is still due. It means something only among clones of one table.
	Renewal RenewalID
}

// Renewal identifies a grant or a renewal.
type RenewalID uint64

// Key is a key that is attached to a lease. Knowing its size, a revocation
// needs to read no region.
type Key struct {
	Lease mvcc.LeaseID
	Key   []byte
	Size  int64
}

// Table is the leases that exist. Only its owner may change or clone it; any
// goroutine may read a clone that nobody changes.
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

// Len is the number of leases.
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

// Renew starts a lease's TTL anew, and creates the lease if need be.
func (t *Table) Renew(id mvcc.LeaseID, ttl int64) {
	old, _ := t.Get(id)
	t.lastRenewal++
	t.leases.Set(Lease{ID: id, TTL: ttl, Keys: old.Keys, RevocationMemory: old.RevocationMemory, Renewal: t.lastRenewal})
}

// Revoke removes a lease and all its keys, much faster than a ApplyWrite of each deletion would.
func (t *Table) Revoke(id mvcc.LeaseID) {
	t.leases.Delete(Lease{ID: id})
	t.keys.DeleteAscend(Key{Lease: id}, func(k Key) btree.Action {
		if k.Lease != id {
			return btree.Stop
		}
		return btree.Delete
	})
}

// ApplyWrite moves a key that was written from its old lease to its new one.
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

// Attach adds a key to a lease, or updates its size. A restored key may name a
// lease that is gone. As in etcd it then belongs to none, even if the ID returns.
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
