package lease

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

type tableModel struct {
	ttls map[mvcc.LeaseID]int64
	keys map[string]mvcc.KeyValue
}

func (m tableModel) check(t *testing.T, table *Table) {
	t.Helper()
	var got, want []string
	for l := range table.All() {
		got = append(got, fmt.Sprint(l.ID, l.TTL, l.Keys, slices.Collect(table.Keys(l.ID))))
	}
	for id := mvcc.LeaseID(-2); id <= 2; id++ {
		var keys []Key
		for _, name := range slices.Sorted(maps.Keys(m.keys)) {
			if kv := m.keys[name]; id != 0 && kv.Lease == id {
				keys = append(keys, Key{id, []byte(name), kv.Size()})
			}
		}
		ttl, exists := m.ttls[id]
		if exists {
			want = append(want, fmt.Sprint(id, ttl, len(keys), keys))
		} else if table.Exists(id) || len(slices.Collect(table.Keys(id))) > 0 {
			t.Fatalf("lease %d has left something behind", id)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// write replaces a key, and then reuses its bytes as the owner of a log entry may.
func (m tableModel) write(table *Table, name string, kv mvcc.KeyValue) {
	old := m.keys[name]
	kv.Key = []byte(name)
	if m.keys[name] = kv; kv.Deleted() {
		delete(m.keys, name)
	}
	table.ApplyWrite(&mvcc.Write{KeyValue: kv, ReplacedSize: old.Size(), ReplacedLease: old.Lease})
	clear(kv.Key)
}

func (m tableModel) revoke(table *Table, id mvcc.LeaseID) {
	table.Revoke(id)
	delete(m.ttls, id)
	maps.DeleteFunc(m.keys, func(_ string, kv mvcc.KeyValue) bool { return kv.Lease == id })
}

// With this many keys the tree has three levels, which it shares with its clones.
func TestRevokingALargeLeaseLeavesOthersAndClonesAlone(t *testing.T) {
	for seed := range uint64(4) {
		r := rand.New(rand.NewPCG(seed, 0))
		ids := []mvcc.LeaseID{-2, -1, 1, 2}
		table, m := NewTable(), tableModel{map[mvcc.LeaseID]int64{}, map[string]mvcc.KeyValue{}}
		for _, id := range ids {
			m.ttls[id] = 5
			table.Renew(id, 5)
			for n := range r.IntN(5000) {
				m.write(table, fmt.Sprint(id, "/", n), mvcc.KeyValue{Version: 1, Lease: id})
			}
		}
		for _, i := range r.Perm(len(ids)) {
			old, oldModel := table.Clone(), tableModel{maps.Clone(m.ttls), maps.Clone(m.keys)}
			m.revoke(table, ids[i])
			m.check(t, table)
			oldModel.check(t, old)
		}
	}
}

func TestTableFollowsGrantsWritesAndRevocations(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	table, m := NewTable(), tableModel{map[mvcc.LeaseID]int64{}, map[string]mvcc.KeyValue{}}
	renewals := map[RenewalID]bool{}
	for range 3000 {
		old, oldModel := table.Clone(), tableModel{maps.Clone(m.ttls), maps.Clone(m.keys)}
		id, name := mvcc.LeaseID(r.IntN(5)-2), fmt.Sprint(r.IntN(12))
		before, exists := table.Get(id)
		switch action := r.IntN(12); {
		case action < 2 && id != 0:
			m.ttls[id] = 1 + r.Int64N(9)
			table.Renew(id, m.ttls[id])
			l, _ := table.Get(id)
			if renewals[l.Renewal] {
				t.Fatalf("renewal ID %d was used before", l.Renewal)
			}
			renewals[l.Renewal] = true
		case action == 2:
			m.revoke(table, id)
		case action < 5:
			m.write(table, name, mvcc.KeyValue{})
		case exists || id == 0:
			m.write(table, name, mvcc.KeyValue{Value: mvcc.PlainValue(make([]byte, r.IntN(9))), Version: 1, Lease: id})
			if after, _ := table.Get(id); after.Renewal != before.Renewal {
				t.Fatal("a put renewed its lease")
			}
		}
		m.check(t, table)
		oldModel.check(t, old)
		if r.IntN(10) == 0 {
			table = table.Clone()
		}
	}
}

// A snapshot of etcd can hold a key whose lease is gone, and a client may grant that ID again.
func TestAKeyThatOutlivedItsLeaseIsNotCountedForTheNext(t *testing.T) {
	for _, reloaded := range []bool{false, true} {
		table, m := NewTable(), tableModel{map[mvcc.LeaseID]int64{1: 5}, map[string]mvcc.KeyValue{}}
		if m.write(table, "orphan", mvcc.KeyValue{Version: 1, Lease: 1}); reloaded {
			table = NewTable() // A checkpoint lists keys under their leases.
		}
		table.Renew(1, 5)
		m.write(table, "orphan", mvcc.KeyValue{})
		m.check(t, table)
	}
}
