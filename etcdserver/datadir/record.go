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
	"slices"
	"strconv"

	"github.com/hmetcd/hmetcd/raftimpl"
)

const (
	recordFile = "hmetcd.json"
	// format covers everything in the directory. It rises whenever an older
	// build would misread something.
	format         = 1
	maxRecordBytes = 1 << 20
)

// Identity says whose a directory is. It never changes.
type Identity struct {
	Cluster uint64
	Node    raftimpl.NodeID
	Name    string
	// Store marks a node that holds regions only.
	Store bool
	// Joined marks a member that takes its first state from the others.
	Joined bool
	// Peers is the cluster as first configured.
	Peers []Peer
}

// Peer is a member and the URLs at which other nodes reach it.
type Peer struct {
	ID   raftimpl.NodeID
	Name string
	URLs []string
}

// envelope is the whole of recordFile. Only Format is promised to every format.
type envelope struct {
	Format int `json:"format"`
	// Checksum covers Node without its white space. One wrong digit in an ID
	// would otherwise make this node another.
	Checksum uint32          `json:"checksum"`
	Node     json.RawMessage `json:"node"`
}

// record is an Identity as stored, with the last boot number.
type record struct {
	Cluster hexID        `json:"cluster"`
	ID      hexID        `json:"id"`
	Name    string       `json:"name"`
	Store   bool         `json:"store"`
	Joined  bool         `json:"joined"`
	Peers   []peerRecord `json:"peers"`
	Boot    uint64       `json:"boot"`
}

type peerRecord struct {
	ID   hexID    `json:"id"`
	Name string   `json:"name"`
	URLs []string `json:"urls"`
}

// hexID is stored the way that etcdctl prints it.
type hexID uint64

func (id hexID) MarshalText() ([]byte, error) { return strconv.AppendUint(nil, uint64(id), 16), nil }

func (id *hexID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*id = hexID(n)
	return err
}

func newRecord(id Identity) *record {
	r := &record{Cluster: hexID(id.Cluster), ID: hexID(id.Node), Name: id.Name, Store: id.Store, Joined: id.Joined}
	for _, p := range id.Peers {
		r.Peers = append(r.Peers, peerRecord{ID: hexID(p.ID), Name: p.Name, URLs: slices.Clone(p.URLs)})
	}
	return r
}

func (r *record) identity() Identity {
	id := Identity{Cluster: uint64(r.Cluster), Node: raftimpl.NodeID(r.ID), Name: r.Name, Store: r.Store, Joined: r.Joined}
	for _, p := range r.Peers {
		id.Peers = append(id.Peers, Peer{ID: raftimpl.NodeID(p.ID), Name: p.Name, URLs: slices.Clone(p.URLs)})
	}
	return id
}

// readRecord returns an error that is fs.ErrNotExist if dir has no record.
func readRecord(dir string) (*record, error) {
	path := filepath.Join(dir, recordFile)
	data, err := readBounded(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the data directory: %w; fix its permissions or choose another --data-dir", err)
	}
	var version struct{ Format int }
	if json.Unmarshal(data, &version) == nil && version.Format > format {
		return nil, fmt.Errorf("data directory %q has format %d, newer than this build's %d; run a newer hmetcd or choose another --data-dir", dir, version.Format, format)
	}
	r, err := decodeRecord(data)
	if err != nil {
		return nil, fmt.Errorf("%q is damaged (%w); restore it from a backup or choose another --data-dir", path, err)
	}
	return r, nil
}

func readBounded(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, maxRecordBytes))
	return data, cmp.Or(err, f.Close())
}

func decodeRecord(data []byte) (*record, error) {
	var compact bytes.Buffer
	if err := json.Compact(&compact, data); err != nil {
		return nil, err
	}
	var e envelope
	if err := json.Unmarshal(compact.Bytes(), &e); err != nil {
		return nil, err
	}
	if e.Format != format {
		return nil, errors.New("no known format")
	}
	if crc32.ChecksumIEEE(e.Node) != e.Checksum {
		return nil, errors.New("wrong checksum")
	}
	r := new(record)
	return r, json.Unmarshal(e.Node, r)
}

// write replaces dir's record, so that a crash leaves the old one or the new.
func (r *record) write(dir *os.File) error {
	node, err := json.Marshal(r)
	if err != nil {
		return err
	}
	data, err := json.MarshalIndent(envelope{Format: format, Checksum: crc32.ChecksumIEEE(node), Node: node}, "", "  ")
	if err != nil {
		return err
	}
	path := filepath.Join(dir.Name(), recordFile)
	f, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(append(data, '\n'))
	if err := cmp.Or(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return dir.Sync()
}
