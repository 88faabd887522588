package multiregion

import (
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Address says how a node is reached. It also travels as JSON, under these field names.
type Address struct {
	ID       raftimpl.NodeID
	Name     string
	PeerURLs []string
}

// Encode appends the address to w.
func (a Address) Encode(w *wire.Writer) {
	w.Uint(uint64(a.ID))
	w.Text(a.Name)
	w.Texts(a.PeerURLs)
}

// DecodeAddress reads what Address.Encode wrote.
func DecodeAddress(r *wire.Reader) Address {
	return Address{raftimpl.NodeID(r.Uint()), r.Text(), r.Texts()}
}

// Stage says how far the regions have followed a change of the journal's
// members. A new member goes from Added through Joining to Settled, and a
// learner is Joining once more after its promotion. The values are stored.
type Stage byte

const (
	// Settled is a member that has all the replicas it should have. Founders begin here.
	Settled Stage = iota
	// Added is a member that has never started. It gets no replicas.
	Added
	// Joining is a member that is being given its replicas.
	Joining
	// Leaving is a member that is to be removed once it holds no replica.
	Leaving
)

// Member is a member of the journal, as the placement driver sees it.
type Member struct {
	Address
	Learner bool
	Stage   Stage
}
