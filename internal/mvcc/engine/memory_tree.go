package engine

import (
	"bytes"
	"cmp"

	"github.com/tidwall/btree"
)

// versionTree holds the versions that Memory has not given up. Entries' bytes never change.
type versionTree struct {
	entries *btree.BTreeG[Entry]
	// undiscarded has those above the discard point, by version, so that
	// raising it visits only the keys that it affects.
	undiscarded *btree.BTreeG[Entry]
	discard     Version
}

func compareKeys(a, b Entry) int {
	return cmp.Or(cmp.Compare(a.Space, b.Space), bytes.Compare(a.Key, b.Key))
}

func newVersionTree() versionTree {
	options := btree.Options{NoLocks: true, Degree: 8}
	return versionTree{
		entries: btree.NewBTreeGOptions(func(a, b Entry) bool {
			return cmp.Or(compareKeys(a, b), cmp.Compare(b.Version, a.Version)) < 0
		}, options),
		undiscarded: btree.NewBTreeGOptions(func(a, b Entry) bool {
			return cmp.Or(cmp.Compare(a.Version, b.Version), compareKeys(a, b)) < 0
		}, options),
	}
}

func (t *versionTree) clone() versionTree {
	return versionTree{t.entries.Copy(), t.undiscarded.Copy(), t.discard}
}

// versions visits those of from's key at or below its version, newest first.
func (t *versionTree) versions(from Entry, visit func(Entry) bool) {
	t.entries.Ascend(from, func(e Entry) bool { return compareKeys(e, from) == 0 && visit(e) })
}

// newest is the first that versions would visit.
func (t *versionTree) newest(from Entry) (found Entry, ok bool) {
	t.versions(from, func(e Entry) bool {
		found, ok = e, true
		return false
	})
	return found, ok
}

func (t *versionTree) put(e Entry) {
	t.entries.Set(e)
	if e.Version > t.discard {
		t.undiscarded.Set(e)
	} else {
		t.prune(e)
	}
}

func (t *versionTree) remove(e Entry) {
	t.entries.Delete(e)
	t.undiscarded.Delete(e)
}

func (t *versionTree) setDiscard(v Version) {
	if v < t.discard {
		t.entries.Scan(func(e Entry) bool {
			if e.Version > v {
				t.undiscarded.Set(e)
			}
			return true
		})
	}
	t.discard = v
	for e, ok := t.undiscarded.Min(); ok && e.Version <= v; e, ok = t.undiscarded.Min() {
		t.undiscarded.Delete(e)
		t.prune(e)
	}
}

// prune keeps, of a key's versions up to the discard point, only the newest,
// and not even that if it is a deletion.
func (t *versionTree) prune(key Entry) {
	key.Version = t.discard
	var dropped []Entry
	newest := true
	t.versions(key, func(e Entry) bool {
		if !newest || e.Deleted {
			dropped = append(dropped, e)
		}
		newest = false
		return true
	})
	for _, e := range dropped {
		t.remove(e)
	}
}

// ascend visits every version in r.
func ascend(entries *btree.BTreeG[Entry], r Range, visit func(Entry) bool) {
	entries.Ascend(Entry{Space: r.Space, Key: r.Start, Version: Latest}, func(e Entry) bool {
		return e.Space == r.Space && r.endsAfter(e.Key) && visit(e)
	})
}
