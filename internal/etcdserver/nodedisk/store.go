package nodedisk

import (
	"context"
	"errors"
	"time"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// Store is a store's space.Node. A store has no journal, so it asks a member for what needs one.
type Store struct {
	Disk
	Self    raftimpl.NodeID
	Network peer.Network
	// Nodes returns the cluster's nodes, as far as the store knows them.
	Nodes func() []multiregion.Address
	// Timeout limits the call to one node.
	Timeout time.Duration
}

// CheckpointJournal implements space.Node. A store has no journal to save.
func (Store) CheckpointJournal(saved func()) { saved() }

// Hurry implements space.Node.
func (s Store) Hurry(ctx context.Context) error { return s.askMember(ctx, false) }

// askMember has a member raise the store's alarm, or else release compacted versions.
// It tries each node in turn, since a store does not know which are members.
func (s Store) askMember(ctx context.Context, alarm bool) error {
	var question wire.Writer
	question.Uint(uint64(s.Self))
	question.Bool(alarm)
	err := errors.New("no member has been in touch yet")
	for _, node := range s.Nodes() {
		brief, cancel := context.WithTimeout(ctx, s.Timeout)
		_, err = s.Network.Call(brief, node.ID, channel.Shortage, question)
		cancel()
		if err == nil {
			break
		}
	}
	return err
}

// ServeStores has the member answer its stores' askMember. It is called before the loop runs.
func (m Member) ServeStores(network peer.Network) {
	network.Serve(channel.Shortage, func(ctx context.Context, question []byte) ([]byte, error) {
		r := wire.NewReader(question)
		store, alarm := raftimpl.NodeID(r.Uint()), r.Bool()
		if err := r.Finish(); err != nil {
			return nil, err
		}
		if alarm {
			return nil, m.alarmFor(ctx, store)
		}
		return nil, m.Releaser.Release(ctx)
	})
}
