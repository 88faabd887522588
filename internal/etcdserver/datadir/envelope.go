package datadir

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
)

// envelope is the JSON around the contents of recordFile and of ownerFile. Future formats may change
// everything in it but Format.
type envelope struct {
	Format int `json:"format"`
	// Checksum covers Node, without its white space. One wrong digit in an ID would otherwise turn
	// this node into another.
	Checksum uint32          `json:"checksum"`
	Node     json.RawMessage `json:"node"`
}

// readEnvelope returns the contents of a file, and the format that wrote it. All formats so far have
// the same fields. If dir has no such file, the error is fs.ErrNotExist.
func readEnvelope[N any](r role, dir, name string) (node *N, written int, err error) {
	path := filepath.Join(dir, name)
	data, err := readBounded(path)
	if err != nil {
		return nil, 0, fmt.Errorf("cannot read the %s: %w; fix its permissions or choose another %s", r.name, err, r.flag)
	}
	var version struct{ Format int }
	if json.Unmarshal(data, &version) == nil && version.Format > format {
		return nil, 0, fmt.Errorf("%s %q has format %d, newer than this build's %d; run a newer hmetcd or choose another %s", r.name, dir, version.Format, format, r.flag)
	}
	node, err = decodeEnvelope[N](data)
	if err != nil {
		return nil, 0, fmt.Errorf("%q is damaged (%w); restore it from a backup or choose another %s", path, err, r.flag)
	}
	return node, version.Format, nil
}

func readBounded(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, maxRecordBytes))
	return data, cmp.Or(err, f.Close())
}

func decodeEnvelope[N any](data []byte) (*N, error) {
	var compact bytes.Buffer
	if err := json.Compact(&compact, data); err != nil {
		return nil, err
	}
	var e envelope
	if err := json.Unmarshal(compact.Bytes(), &e); err != nil {
		return nil, err
	}
	if e.Format < 1 || e.Format > format {
		return nil, errors.New("no known format")
	}
	if crc32.ChecksumIEEE(e.Node) != e.Checksum {
		return nil, errors.New("wrong checksum")
	}
	node := new(N)
	return node, json.Unmarshal(e.Node, node)
}

// writeEnvelope replaces a file, so that a crash leaves the old one or the new.
func writeEnvelope[N any](path string, n N) error {
	node, err := json.Marshal(n)
	if err != nil {
		return err
	}
	data, err := json.MarshalIndent(envelope{Format: format, Checksum: crc32.ChecksumIEEE(node), Node: node}, "", "  ")
	if err != nil {
		return err
	}
	return replaceFile(path, bytes.NewReader(append(data, '\n')))
}
