package etcdserver

import (
	"github.com/hmetcd/hmetcd/mvcc/engine"
	"github.com/hmetcd/hmetcd/raftimpl/disk"
	"github.com/hmetcd/hmetcd/raftimpl/peer"
)

// meters measures what a node's disks and network do.
type meters struct{}

func newMeters() *meters { return &meters{} }

func (*meters) wal(d disk.Dir) disk.Dir { return d }

func (*meters) engine(e engine.Engine) engine.Engine { return e }

func (*meters) network(n peer.Network) peer.Network { return n }
