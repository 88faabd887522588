package watch

import (
	"bytes"
	"slices"
)

// trie is a radix tree of the watches of prefixes. Every node but the root has entries
// or several children, so there are at most two nodes for each prefix, however long it is.
type trie struct {
	// label is the bytes between the parent and this node. It is a copy, so that it
	// does not keep the key of a removed watcher in memory.
	label    []byte
	children []*trie // sorted by the first byte of their label
	entries  entries
}

func (t *trie) findChild(first byte) (int, bool) {
	return slices.BinarySearchFunc(t.children, first, func(child *trie, first byte) int {
		return int(child.label[0]) - int(first)
	})
}

func (t *trie) add(prefix []byte, e *entry) {
	for len(prefix) > 0 {
		i, ok := t.findChild(prefix[0])
		if !ok {
			t.children = slices.Insert(t.children, i, &trie{label: bytes.Clone(prefix)})
		}
		t = t.children[i]
		shared := 0
		for shared < min(len(prefix), len(t.label)) && prefix[shared] == t.label[shared] {
			shared++
		}
		if shared < len(t.label) {
			lower := &trie{bytes.Clone(t.label[shared:]), t.children, t.entries}
			*t = trie{label: bytes.Clone(t.label[:shared]), children: []*trie{lower}}
		}
		prefix = prefix[shared:]
	}
	t.entries = t.entries.with(e)
}

// remove takes out e, which must have been added under prefix.
func (t *trie) remove(prefix []byte, e *entry) {
	if len(prefix) == 0 {
		t.entries = t.entries.without(e)
		return
	}
	i, _ := t.findChild(prefix[0])
	child := t.children[i]
	child.remove(prefix[len(child.label):], e)
	if len(child.entries) > 0 {
		return
	}
	switch len(child.children) {
	case 0:
		t.children = slices.Delete(t.children, i, i+1)
	case 1:
		only := child.children[0]
		only.label = slices.Concat(child.label, only.label)
		t.children[i] = only
	}
}

func (t *trie) match(key []byte, visit func(*subscription)) {
	for bytes.HasPrefix(key, t.label) {
		t.entries.each(visit)
		key = key[len(t.label):]
		if len(key) == 0 {
			return
		}
		i, ok := t.findChild(key[0])
		if !ok {
			return
		}
		t = t.children[i]
	}
}
