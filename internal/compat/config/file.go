package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const ignoredKey = "ignored a key of the configuration file"

// file is a configuration file while it is being read. A file that starts etcd
// must start us. So a key that etcd skips is honoured if its meaning is plain,
// and otherwise skipped with a notice, unless that would be unsafe.
type file struct {
	path    string
	keys    keys
	visited keyCount
	// found has the keys with a value, by the present name of their setting.
	found   map[string][]foundKey
	skipped []skippedKey
	notices []Notice
}

// foundKey is one of the keys that give a setting.
type foundKey struct {
	entry
	// name is the setting's name, or an older one. spelt is the key as written, after its section.
	name, spelt string
	// moved says that it is honoured though it is out of place, or replaced by a key without a value.
	moved bool
}

// place is where in the file a mapping lies.
type place struct {
	// section is in lower case. It and spelt end with a dot, or are empty at the top level.
	section, spelt string
	// unread says that etcd skips the whole mapping.
	unread bool
}

func readFile(path string, t table) (given, []Notice, error) {
	documents, complete, err := decodeFile(path)
	if err != nil {
		return nil, nil, errorf("cannot read the configuration file %q: %v", path, err)
	}
	f := &file{path: path, keys: keysOf(t), found: map[string][]foundKey{}}
	if len(documents) > 0 {
		if err := f.readSection(place{}, documents[0]); err != nil {
			return nil, nil, err
		}
		for _, later := range documents[1:] {
			f.skipDocument(later)
		}
	}
	if !complete {
		f.notices = append(f.notices, Notice{"ignored the end of the configuration file", path, "what follows the first document is not YAML"})
	}
	chosen := f.choose()
	return chosen, f.notices, f.checkSkipped(chosen)
}

func (f *file) origin(at place, p pair) string {
	return fmt.Sprintf("%s (%s:%d)", printable(at.spelt+p.key), f.path, p.line)
}

func (f *file) readSection(at place, mapping *yaml.Node) error {
	pairs, err := f.visited.pairs(mapping)
	if err != nil {
		return errorf("%s:%v", f.path, err)
	}
	for _, p := range pairs {
		key := strings.ToLower(p.key)
		inner := place{at.section + key + ".", at.spelt + p.key + ".", at.unread || p.replaced}
		switch name := f.keys.names[at.section+key]; {
		case f.keys.sections[at.section+key]:
			if !isUnset(p.value) {
				err = f.readSection(inner, p.value)
			}
		case f.keys.sections[key] && p.value.Kind == yaml.MappingNode: // It is indented too far.
			err = f.readSection(place{key + ".", inner.spelt, true}, p.value)
		case name != "":
			binding := f.keys.binding[at.section+key] && !strings.Contains(key, ".")
			err = f.readKey(at, p, name, binding && !inner.unread, inner.unread)
		case f.keys.misplaced(at.section, key) != "":
			err = f.readKey(at, p, f.keys.misplaced(at.section, key), false, true)
		default:
			f.skipUnknown(at, p)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *file) readKey(at place, p pair, name string, binding, moved bool) error {
	origin := f.origin(at, p)
	text, err := valueText(f.keys.kinds[name], p.value)
	switch {
	case err != nil && (binding || essential(name)):
		return errorf("invalid %s: %v", origin, err)
	case err != nil:
		f.notices = append(f.notices, Notice{ignoredKey, origin, err.Error()})
	case name == "force-new-cluster" && moved:
		f.notices = append(f.notices, Notice{ignoredKey, origin, "it discards the other members, so it counts only where etcd would read it"})
	case text != "":
		now := presentName(name)
		f.found[now] = append(f.found[now], foundKey{entry{text, origin, !binding}, name, at.spelt + p.key, moved})
	}
	return nil
}

// choose takes for each setting the key that etcd would, or else the best placed, or else the last.
func (f *file) choose() given {
	chosen := given{}
	for _, name := range slices.Sorted(maps.Keys(f.found)) {
		rivals := f.found[name]
		slices.SortStableFunc(rivals, func(a, b foundKey) int {
			if a.unread || b.unread {
				return cmp.Compare(a.rank(), b.rank())
			}
			return cmp.Compare(a.spelt, b.spelt) // etcd sorts keys that differ in letter case.
		})
		best := rivals[len(rivals)-1]
		if chosen[best.name] = best.entry; best.moved {
			f.notices = append(f.notices, Notice{"accepted a key that etcd would skip", best.origin, "it is taken as --" + name})
		}
		for _, other := range rivals[:len(rivals)-1] {
			if other.text != best.text {
				reason := best.origin + " gives the same setting another value"
				f.notices = append(f.notices, Notice{ignoredKey, other.origin, reason})
				f.skipped = append(f.skipped, skippedKey{other.origin, name, other.text, reason})
			}
		}
	}
	return chosen
}

func (k foundKey) rank() int {
	switch {
	case !k.unread:
		return 3
	case k.moved:
		return 0
	case olderNames[k.name] != "":
		return 1
	default:
		return 2
	}
}

// printable quotes a key that would not be one plain word in a message.
func printable(key string) string {
	if key == "" || len(key) > 200 || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Sprintf("%+.200q", key)
	}
	return key
}
