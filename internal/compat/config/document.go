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

// These are far more than all the settings need. They stop a wrong path, or
// anchors that refer to themselves, from filling memory.
const (
	maxFileBytes = 1 << 20
	maxFileKeys  = 4096
)

// decodeFile returns a YAML file's documents that are not empty. As in etcd, a
// fault after the first of them is no error. It only ends the list.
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
			return nil, false, fmt.Errorf("%w%s", err, unseenCause(string(data)))
		case !isUnset(document.Content[0]):
			documents = append(documents, document.Content[0])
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

// pair is one key of a mapping, and its value.
type pair struct {
	key   string
	line  int
	value *yaml.Node
	// merged says that a << key brought it in.
	merged bool
	// replaced says that the same key comes again. etcd reads only the last.
	replaced bool
}

// keyCount is how many keys of a file have been visited.
type keyCount int

// pairs lists a mapping's keys in order. One that was merged in and then replaced is left out, since that is what merging is for.
func (n *keyCount) pairs(mapping *yaml.Node) ([]pair, error) {
	all, err := n.expand(mapping, false)
	later := map[string]bool{}
	for i := range slices.Backward(all) {
		all[i].replaced, later[all[i].key] = later[all[i].key], true
	}
	return slices.DeleteFunc(all, func(p pair) bool { return p.merged && p.replaced }), err
}

// expand puts merged keys in the place of their << key, as etcd's parser does.
func (n *keyCount) expand(mapping *yaml.Node, merged bool) (all []pair, err error) {
	if mapping.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("%d: expected lines of the form key: value", mapping.Line)
	}
	if *n += keyCount(1 + len(mapping.Content)/2); *n > maxFileKeys {
		return nil, fmt.Errorf("%d: there are over %d keys; check the path", mapping.Line, maxFileKeys)
	}
	for nodes := range slices.Chunk(mapping.Content, 2) {
		key, value := resolved(nodes[0]), resolved(nodes[1])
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

func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// isUnset reports a key without a value, which etcd's sample file has many of.
func isUnset(n *yaml.Node) bool {
	if n.Kind != yaml.ScalarNode {
		return len(n.Content) == 0
	}
	return n.ShortTag() == "!!null" || n.Value == ""
}

// valueText spells a value as its flag would take it. It is empty if the value is unset.
func valueText(k kind, value *yaml.Node) (string, error) {
	parts := []*yaml.Node{value}
	want := "one value"
	if k == listed || k == gates {
		if want += " or a list of values"; value.Kind == yaml.SequenceNode {
			parts = value.Content
		}
	}
	var texts []string
	size := 0
	for _, part := range parts {
		if part = resolved(part); isUnset(part) {
			continue
		}
		if size += len(part.Value); part.Kind != yaml.ScalarNode || size > maxFileBytes {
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
