package datadir

import (
	"slices"
	"strconv"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

const (
	recordFile = "hmetcd.json"
	// format covers everything in the directory. It rises whenever an older
	// build would misread something.
	format         = 2
	maxRecordBytes = 1 << 20
)

// Identity says which node of which cluster a directory belongs to. Only a Rebuild changes it.
type Identity struct {
	Cluster uint64
	// Lineage is zero until --force-new-cluster is used, and gets a new value each time that it is.
	Lineage uint64
	Node    raftimpl.NodeID
	Name    string
	// Store marks a node that holds regions only.
	Store bool
	// Joined marks a member that takes its first state from the others.
	Joined bool
	// Reseeded marks a node that once emptied its damaged store, to take everything from the others again.
	Reseeded bool
	// Peers is the cluster as first configured, or as it was when the node was emptied.
	Peers []Peer
}

// Peer is a member and the URLs at which other nodes reach it.
type Peer struct {
	ID   raftimpl.NodeID
	Name string
	URLs []string
}

// record is an Identity as stored, with the last boot number.
type record struct {
	Cluster hexID        `json:"cluster"`
	Lineage hexID        `json:"lineage,omitempty"`
	ID      hexID        `json:"id"`
	Name    string       `json:"name"`
	Store   bool         `json:"store"`
	Joined  bool         `json:"joined"`
	Peers   []peerRecord `json:"peers"`
	Boot    uint64       `json:"boot"`
	// WALDir is where the log was at the last boot, if not in the data directory.
	WALDir string `json:"wal-dir,omitempty"`
	Forced bool   `json:"forced,omitempty"`
	// Rebuilt says that a rebuild is committed, and that its files may not all be in place yet.
	Rebuilt  bool `json:"rebuilt,omitempty"`
	Reseeded bool `json:"refilled,omitempty"`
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
	r := &record{Cluster: hexID(id.Cluster), Lineage: hexID(id.Lineage), ID: hexID(id.Node), Name: id.Name, Store: id.Store, Joined: id.Joined, Reseeded: id.Reseeded}
	for _, p := range id.Peers {
		r.Peers = append(r.Peers, peerRecord{ID: hexID(p.ID), Name: p.Name, URLs: slices.Clone(p.URLs)})
	}
	return r
}

func (r *record) identity() Identity {
	id := Identity{Cluster: uint64(r.Cluster), Lineage: uint64(r.Lineage), Node: raftimpl.NodeID(r.ID), Name: r.Name, Store: r.Store, Joined: r.Joined, Reseeded: r.Reseeded}
	for _, p := range r.Peers {
		id.Peers = append(id.Peers, Peer{ID: raftimpl.NodeID(p.ID), Name: p.Name, URLs: slices.Clone(p.URLs)})
	}
	return id
}
