package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxFileBytes is far more than all the settings need, and stops a wrong path from filling memory.
const maxFileBytes = 1 << 20

// nestedKeys gives the setting for each key that etcd's file puts inside a section.
var nestedKeys = map[string]string{
	"client-transport-security.cert-file":                    "cert-file",
	"client-transport-security.key-file":                     "key-file",
	"client-transport-security.client-cert-file":             "client-cert-file",
	"client-transport-security.client-key-file":              "client-key-file",
	"client-transport-security.client-cert-auth":             "client-cert-auth",
	"client-transport-security.trusted-ca-file":              "trusted-ca-file",
	"client-transport-security.ca-file":                      "ca-file",
	"client-transport-security.auto-tls":                     "auto-tls",
	"client-transport-security.crl-file":                     "client-crl-file",
	"client-transport-security.allowed-cn":                   "client-cert-allowed-cn",
	"client-transport-security.allowed-hostname":             "client-cert-allowed-hostname",
	"client-transport-security.skip-client-san-verification": "skip-client-san-verification",

	"peer-transport-security.cert-file":                    "peer-cert-file",
	"peer-transport-security.key-file":                     "peer-key-file",
	"peer-transport-security.client-cert-file":             "peer-client-cert-file",
	"peer-transport-security.client-key-file":              "peer-client-key-file",
	"peer-transport-security.client-cert-auth":             "peer-client-cert-auth",
	"peer-transport-security.trusted-ca-file":              "peer-trusted-ca-file",
	"peer-transport-security.ca-file":                      "peer-ca-file",
	"peer-transport-security.auto-tls":                     "peer-auto-tls",
	"peer-transport-security.crl-file":                     "peer-crl-file",
	"peer-transport-security.allowed-cn":                   "peer-cert-allowed-cn",
	"peer-transport-security.allowed-hostname":             "peer-cert-allowed-hostname",
	"peer-transport-security.skip-client-san-verification": "peer-skip-client-san-verification",

	"socket-options.reuse-port":    "socket-reuse-port",
	"socket-options.reuse-address": "socket-reuse-address",

	"discovery-config.token":     "discovery-token",
	"discovery-config.endpoints": "discovery-endpoints",
}

// file is a configuration file while it is being read.
type file struct {
	path  string
	kinds map[string]kind
	// names gives the setting for each key, with its section before a dot.
	names map[string]string
	// sections are the keys that hold others.
	sections map[string]bool
	given    given
}

func readFile(path string, kinds map[string]kind) (given, error) {
	root, err := decodeFile(path)
	if err != nil {
		return nil, errorf("cannot read the configuration file %q: %v", path, err)
	}
	f := file{path, kinds, map[string]string{}, map[string]bool{}, given{}}
	for name := range kinds {
		f.names[name] = name
	}
	for key, name := range nestedKeys {
		if _, ok := kinds[name]; ok {
			section, _, _ := strings.Cut(key, ".")
			f.names[key], f.sections[section] = name, true
		}
	}
	delete(f.names, configFile)
	return f.given, f.readSection("", root)
}

func decodeFile(path string) (*yaml.Node, error) {
	in, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer func() { _ = in.Close() }() // It was only read.
	data, err := io.ReadAll(io.LimitReader(in, maxFileBytes+1))
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if len(data) > maxFileBytes {
		return nil, errors.New("it is over 1 MiB; check the path")
	}
	root := &yaml.Node{Kind: yaml.MappingNode}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("%w%s", err, unseenCause(string(data)))
		case isUnset(document.Content[0]):
		case len(root.Content) > 0:
			return nil, fmt.Errorf("a second document starts at line %d; remove the --- before it", document.Content[0].Line)
		default:
			root = document.Content[0]
		}
	}
}

// unseenCause points at what comes with pasting from a page, and is hard to find from the parser's message.
func unseenCause(text string) string {
	for i, line := range strings.Split(text, "\n") {
		switch line = strings.TrimLeft(line, " "); {
		case strings.HasPrefix(line, "#"):
		case strings.HasPrefix(line, "\t"):
			return fmt.Sprintf("; line %d is indented with a tab, where YAML needs spaces", i+1)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf("; line %d has a no-break space, where YAML needs a plain one", i+1)
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf("; line %d is a Markdown fence", i+1)
		}
	}
	return ""
}

// isUnset reports a key without a value, which etcd's sample file has many of.
func isUnset(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && (n.ShortTag() == "!!null" || n.Value == "")
}

func (f file) at(n *yaml.Node) string { return fmt.Sprintf("%s:%d", f.path, n.Line) }

func (f file) readSection(prefix string, section *yaml.Node) error {
	if section.Kind != yaml.MappingNode {
		return errorf("%s: expected lines of the form key: value", f.at(section))
	}
	// The decoder compares every key with every other.
	if len(section.Content)/2 > len(f.names) {
		return errorf("%s: there are more keys than settings; check the path", f.at(section))
	}
	// Decoding into a map resolves merge keys, and refuses a key that is repeated.
	var values map[string]yaml.Node
	if err := section.Decode(&values); err != nil {
		return errorf("%s: %s", f.path, strings.Join(strings.Fields(err.Error()), " "))
	}
	for _, spelt := range slices.Sorted(maps.Keys(values)) {
		node := values[spelt]
		key, value := prefix+strings.ToLower(spelt), resolved(&node)
		name, known := f.names[key]
		at := f.at(keyNode(section, spelt, &node))
		var err error
		switch {
		case !known && !f.sections[key]:
			keys := slices.Concat(slices.Sorted(maps.Keys(f.names)), slices.Sorted(maps.Keys(f.sections)))
			err = errorf("%s: there is no setting %q%s", at, prefix+spelt, suggest(key, keys))
		case isUnset(value):
		case !known:
			err = f.readSection(key+".", value)
		default:
			err = f.read(name, fmt.Sprintf("%s (%s)", key, at), value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// keyNode finds a key for its line. One that was merged in has only its value.
func keyNode(section *yaml.Node, key string, value *yaml.Node) *yaml.Node {
	for pair := range slices.Chunk(section.Content, 2) {
		if pair[0].Value == key {
			return pair[0]
		}
	}
	return value
}

func (f file) read(name, origin string, value *yaml.Node) error {
	if f.given.has(name) {
		return errorf("%s and %s are the same setting; leave one out", f.given[name].origin, origin)
	}
	parts := []*yaml.Node{value}
	want := "one value"
	if k := f.kinds[name]; k == listed || k == gates {
		if want += " or a list of values"; value.Kind == yaml.SequenceNode {
			parts = value.Content
		}
	}
	var texts []string
	size := 0
	for _, part := range parts {
		part = resolved(part)
		if size += len(part.Value); part.Kind != yaml.ScalarNode || size > maxFileBytes {
			return errorf("invalid %s: give %s", origin, want)
		}
		if !isUnset(part) {
			texts = append(texts, scalarText(f.kinds[name], part))
		}
	}
	if len(texts) > 0 {
		f.given[name] = entry{strings.Join(texts, ","), origin}
	}
	return nil
}

// scalarText spells a value as its flag would take it.
func scalarText(k kind, n *yaml.Node) string {
	text := strings.TrimSpace(n.Value)
	switch k {
	case switched:
		// This takes yes, no, on and off, as etcd does.
		if on := false; n.Decode(&on) == nil {
			return strconv.FormatBool(on)
		}
	case whole, nanoseconds:
		// Templates write large numbers as 8.589934592e+09.
		if x := 0.0; n.ShortTag() == "!!float" && n.Decode(&x) == nil && x == math.Trunc(x) {
			text = strconv.FormatFloat(x, 'f', 0, 64)
		}
		if count, err := strconv.ParseInt(text, 0, 64); err == nil && k == nanoseconds {
			return fmt.Sprint(count, "ns")
		}
	}
	return text
}
