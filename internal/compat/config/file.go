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

// file is a configuration file while it is being read.
//
// A file that starts etcd must start us too, and etcd silently skips every key that it does not
// know. So such a key is honoured if its meaning is plain, and is otherwise skipped with a notice.
// skipped.go has the few that are refused instead.
type file struct {
	path    string
	keys    keys
	visited keyCount
	// found holds the keys that have a value, by the present name of their setting.
	found   map[string][]foundKey
	skipped []skippedKey
	notices []Notice
}

// foundKey is a key that gives a setting. Several may give the same one.
type foundKey struct {
	entry
	// name is the setting's present or older name. written is the key as the file has it, with its
	// section in front.
	name, written string
	// moved says that the key is in a place where etcd would not read it: in the wrong section, or
	// before a repeat of itself or of its section.
	moved bool
}

// location is where in the file a mapping lies.
type location struct {
	// section is the mapping's path in lower case, and written is that path as the file has it.
	// Both end with a dot, or are empty at the top level.
	section, written string
	// etcdSkips says that etcd would not read the mapping at all.
	etcdSkips bool
}

// readFile returns the settings that a configuration file gives.
func readFile(path string, t table) (given, []Notice, error) {
	documents, complete, err := decodeFile(path)
	if err != nil {
		return nil, nil, errorf("cannot read the configuration file %q: %v", path, err)
	}
	f := &file{path: path, keys: keysOf(t), found: map[string][]foundKey{}}
	if len(documents) > 0 {
		if err := f.readSection(location{}, documents[0]); err != nil {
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

func (f *file) origin(at location, p pair) string {
	return fmt.Sprintf("%s (%s:%d)", printable(at.written+p.key), f.path, p.line)
}

// readSection reads each key of a mapping as a section, as a setting in or out of its proper place,
// or as unknown.
func (f *file) readSection(at location, mapping *yaml.Node) error {
	pairs, err := f.visited.pairs(mapping)
	if err != nil {
		return errorf("%s:%v", f.path, err)
	}
	for _, p := range pairs {
		key := strings.ToLower(p.key)
		inner := location{at.section + key + ".", at.written + p.key + ".", at.etcdSkips || p.replaced}
		switch name := f.keys.names[at.section+key]; {
		case f.keys.sections[at.section+key]:
			if !isUnset(p.value) {
				err = f.readSection(inner, p.value)
			}
		case f.keys.sections[key] && p.value.Kind == yaml.MappingNode: // A section that is indented too far.
			err = f.readSection(location{key + ".", inner.written, true}, p.value)
		case name != "":
			strict := f.keys.strict[at.section+key] && !strings.Contains(key, ".")
			err = f.readKey(at, p, name, strict && !inner.etcdSkips, inner.etcdSkips)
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

// readKey records a key that gives the named setting. strict says that a bad value is an error, as
// it is in etcd.
func (f *file) readKey(at location, p pair, name string, strict, moved bool) error {
	origin := f.origin(at, p)
	text, err := valueText(f.keys.kinds[name], p.value)
	switch {
	case err != nil && (strict || essential(name)):
		return errorf("invalid %s: %v", origin, err)
	case err != nil:
		f.notices = append(f.notices, Notice{ignoredKey, origin, err.Error()})
	case name == "force-new-cluster" && moved:
		f.notices = append(f.notices, Notice{ignoredKey, origin, "it discards the other members, so it counts only where etcd would read it"})
	case text != "":
		now := presentName(name)
		f.found[now] = append(f.found[now], foundKey{entry{text, origin, !strict}, name, at.written + p.key, moved})
	}
	return nil
}

// choose picks one key for each setting: the one that etcd would read, or else the one of highest
// rank, or else the last. Others that disagree with it get a notice.
func (f *file) choose() given {
	chosen := given{}
	for _, name := range slices.Sorted(maps.Keys(f.found)) {
		candidates := f.found[name]
		slices.SortStableFunc(candidates, func(a, b foundKey) int {
			if a.etcdSkips || b.etcdSkips {
				return cmp.Compare(a.rank(), b.rank())
			}
			return cmp.Compare(a.written, b.written) // Of keys that differ only in letter case, etcd takes the last in sorted order.
		})
		best := candidates[len(candidates)-1]
		chosen[best.name] = best.entry
		if best.moved {
			f.notices = append(f.notices, Notice{"accepted a key that etcd would skip", best.origin, "it is taken as --" + name})
		}
		for _, other := range candidates[:len(candidates)-1] {
			if other.text != best.text {
				reason := best.origin + " gives the same setting another value"
				f.notices = append(f.notices, Notice{ignoredKey, other.origin, reason})
				f.skipped = append(f.skipped, skippedKey{other.origin, name, other.text, reason})
			}
		}
	}
	return chosen
}

// rank orders the keys for one setting, from a misplaced key up to one that etcd reads.
func (k foundKey) rank() int {
	switch {
	case !k.etcdSkips:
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
