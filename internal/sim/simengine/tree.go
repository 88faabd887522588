package simengine

import (
	"bytes"
	"cmp"

	"github.com/tidwall/btree"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

// versionTree holds the versions that Engine has not given up. Entries' bytes never change.
type versionTree struct {
	entries *btree.BTreeG[engine.Entry]
	// undiscarded has the entries above the discard point, ordered by version, so
	// that raising the point visits only the keys that it affects.
	undiscarded *btree.BTreeG[engine.Entry]
	discard     engine.Version
}

func compareKeys(a, b engine.Entry) int {
	return cmp.Or(cmp.Compare(a.Space, b.Space), bytes.Compare(a.Key, b.Key))
}

func newVersionTree() versionTree {
	options := btree.Options{NoLocks: true, Degree: 8}
	return versionTree{
		entries: btree.NewBTreeGOptions(func(a, b engine.Entry) bool {
			return cmp.Or(compareKeys(a, b), cmp.Compare(b.Version, a.Version)) < 0
		}, options),
		undiscarded: btree.NewBTreeGOptions(func(a, b engine.Entry) bool {
			return cmp.Or(cmp.Compare(a.Version, b.Version), compareKeys(a, b)) < 0
		}, options),
	}
}

func (t *versionTree) clone() versionTree {
	return versionTree{t.entries.Copy(), t.undiscarded.Copy(), t.discard}
}

// versions visits the versions of from's key at or below from's version, newest first.
func (t *versionTree) versions(from engine.Entry, visit func(engine.Entry) bool) {
	t.entries.Ascend(from, func(e engine.Entry) bool { return compareKeys(e, from) == 0 && visit(e) })
}

// newest returns the first entry that versions would visit.
func (t *versionTree) newest(from engine.Entry) (found engine.Entry, ok bool) {
	t.versions(from, func(e engine.Entry) bool {
		found, ok = e, true
		return false
	})
	return found, ok
}

func (t *versionTree) put(e engine.Entry) {
	t.entries.Set(e)
	if e.Version > t.discard {
		t.undiscarded.Set(e)
	} else {
		t.prune(e)
	}
}

func (t *versionTree) remove(e engine.Entry) {
	t.entries.Delete(e)
	t.undiscarded.Delete(e)
}

func (t *versionTree) setDiscard(v engine.Version) {
	if v < t.discard {
		t.entries.Scan(func(e engine.Entry) bool {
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
func (t *versionTree) prune(key engine.Entry) {
	key.Version = t.discard
	var dropped []engine.Entry
	newest := true
	t.versions(key, func(e engine.Entry) bool {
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
func ascend(entries *btree.BTreeG[engine.Entry], r engine.Range, visit func(engine.Entry) bool) {
	entries.Ascend(engine.Entry{Space: r.Space, Key: r.Start, Version: engine.Latest}, func(e engine.Entry) bool {
		return e.Space == r.Space && (len(r.End) == 0 || bytes.Compare(e.Key, r.End) < 0) && visit(e)
	})
}
