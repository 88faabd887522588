package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// These limits are far more than all the settings need. They keep a wrong path, or YAML anchors
// that refer to themselves, from filling memory.
const (
	maxFileBytes = 1 << 20
	maxFileKeys  = 4096
)

// decodeFile returns the documents of a YAML file that are not empty. As in etcd, a syntax error
// after the first of them is tolerated: it ends the list, and complete is false.
func decodeFile(path string) (documents []*yaml.Node, complete bool, err error) {
	in, err := os.Open(path)
	if err != nil {
		return nil, false, errors.Unwrap(err)
	}
	defer func() { _ = in.Close() }() // It was only read.
	data, err := io.ReadAll(io.LimitReader(in, maxFileBytes+1))
	if err != nil {
		return nil, false, errors.Unwrap(err)
	}
	if len(data) > maxFileBytes {
		return nil, false, errors.New("it is over 1 MiB; check the path")
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return documents, true, nil
		case err != nil && len(documents) > 0:
			return documents, false, nil
		case err != nil:
			return nil, false, fmt.Errorf("%w%s", err, pasteHint(string(data)))
		case !isUnset(document.Content[0]):
			documents = append(documents, document.Content[0])
		}
	}
}

// pasteHint returns a hint to add to a syntax error, or "". It looks for what comes with text
// pasted from a web page, which is hard to find from the parser's message.
func pasteHint(text string) string {
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimLeft(line, " ")
		switch {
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

// pair is one key of a mapping, and its value.
type pair struct {
	key   string
	line  int
	value *yaml.Node
	// merged says that a YAML merge key (<<) brought the pair in.
	merged bool
	// replaced says that the same key comes again later. etcd reads only the last.
	replaced bool
}

// keyCount is how many keys of a file have been visited, which maxFileKeys bounds.
type keyCount int

// pairs lists a mapping's keys in order. It leaves out a key that was merged in and then replaced,
// since overriding is what merging is for.
func (n *keyCount) pairs(mapping *yaml.Node) ([]pair, error) {
	all, err := n.expand(mapping, false)
	later := map[string]bool{}
	for i := range slices.Backward(all) {
		all[i].replaced = later[all[i].key]
		later[all[i].key] = true
	}
	return slices.DeleteFunc(all, func(p pair) bool { return p.merged && p.replaced }), err
}

// expand lists a mapping's keys with each << key replaced by the keys that it merges in, as etcd's
// parser does.
func (n *keyCount) expand(mapping *yaml.Node, merged bool) (all []pair, err error) {
	if mapping.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("%d: expected lines of the form key: value", mapping.Line)
	}
	*n += keyCount(1 + len(mapping.Content)/2)
	if *n > maxFileKeys {
		return nil, fmt.Errorf("%d: there are over %d keys; check the path", mapping.Line, maxFileKeys)
	}
	for nodes := range slices.Chunk(mapping.Content, 2) {
		key := resolved(nodes[0])
		value := resolved(nodes[1])
		if key.ShortTag() != "!!merge" {
			all = append(all, pair{key: key.Value, line: nodes[0].Line, value: value, merged: merged})
			continue
		}
		sources := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			sources = value.Content
		}
		for _, source := range slices.Backward(sources) {
			more, err := n.expand(resolved(source), true)
			if err != nil {
				return nil, err
			}
			all = append(all, more...)
		}
	}
	return all, nil
}

// resolved follows a YAML alias.
func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// isUnset reports whether a key has no value. etcd's sample file has many such keys.
func isUnset(n *yaml.Node) bool {
	if n.Kind != yaml.ScalarNode {
		return len(n.Content) == 0
	}
	return n.ShortTag() == "!!null" || n.Value == ""
}

// valueText returns a YAML value as the text that its flag would take. It is empty if the value is
// unset.
func valueText(k kind, value *yaml.Node) (string, error) {
	parts := []*yaml.Node{value}
	want := "one value"
	if k == listKind || k == gatesKind {
		want += " or a list of values"
		if value.Kind == yaml.SequenceNode {
			parts = value.Content
		}
	}
	var texts []string
	size := 0
	for _, part := range parts {
		part = resolved(part)
		if isUnset(part) {
			continue
		}
		size += len(part.Value)
		if part.Kind != yaml.ScalarNode || size > maxFileBytes {
			return "", errors.New("give " + want)
		}
		texts = append(texts, scalarText(k, part))
	}
	return strings.Join(texts, ","), nil
}

// scalarText is valueText for a single value, or for one item of a list.
func scalarText(k kind, n *yaml.Node) string {
	text := strings.TrimSpace(n.Value)
	switch k {
	case boolKind:
		// Decoding as a boolean accepts yes, no, on and off too, as etcd does.
		if on := false; n.Decode(&on) == nil {
			return strconv.FormatBool(on)
		}
	case integerKind, durationKind:
		// Templates write large numbers as 8.589934592e+09.
		if x := 0.0; n.ShortTag() == "!!float" && n.Decode(&x) == nil && x == math.Trunc(x) {
			text = strconv.FormatFloat(x, 'f', 0, 64)
		}
		if count, err := strconv.ParseInt(text, 0, 64); err == nil && k == durationKind {
			return fmt.Sprint(count, "ns")
		}
	}
	return text
}
