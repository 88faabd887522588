package recovery

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/etcdserver/bootstrap"
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/node"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/offline"
	"github.com/hmetcd/hmetcd/internal/multiregion/regionnode"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
	"github.com/hmetcd/hmetcd/internal/raftimpl/wal"
)

// stillPolls is how many polls in a row must find the regions unchanged before they count as caught up.
const stillPolls = 30

// offlineMember is a member's journal and regions, cut off from all other nodes and
// taking no writes. It replays their logs as far as they go. All that it writes
// goes to a scratch folder, so the data directory stays as it was.
type offlineMember struct {
	loop     *loop.Real
	platform *node.Platform
	engine   *engine.Badger
	regions  *regionnode.Node
	journal  *journal.Journal
	// checkpointed is the view that the replay starts from.
	checkpointed *journal.View
	// failure ends, with the cause, if any of the parts fails.
	failure context.Context
}

func openOfflineMember(dir *datadir.Dir, scratch string, c ForceConfig) (m *offlineMember, err error) {
	id, _ := dir.Identity()
	failure, fail := context.WithCancelCause(context.Background())
	m = &offlineMember{loop: loop.NewReal(), failure: failure}
	m.platform = &node.Platform{
		Self:    id.Node,
		Loop:    m.loop,
		Network: peer.NewTransport(peer.Config{Self: id.Node, Loop: m.loop}),
		Rand:    rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
		Logger:  slog.New(slog.DiscardHandler),
		Fail:    fail,
		Raft:    c.Raft,
	}
	if err := m.open(dir, scratch, c); err != nil {
		return nil, cmp.Or(err, m.close())
	}
	m.loop.Start()
	return m, nil
}

func (m *offlineMember) open(dir *datadir.Dir, scratch string, c ForceConfig) error {
	p := m.platform
	wal, err := copyFolder(dir.WAL(), filepath.Join(scratch, "wal"))
	if err != nil {
		return err
	}
	if p.Host, err = host.Open(p.HostConfig(wal)); err != nil {
		return err
	}
	if m.engine, err = engine.OpenShadow(dir.Store(), filepath.Join(scratch, "store"), p.Logger); err != nil {
		return err
	}
	if err := p.OpenMVCC(m.engine); err != nil {
		return err
	}
	config := node.JournalConfig{CheckpointEntries: c.CheckpointEntries}
	if config.Dir, err = copyFolder(dir.Journal(), filepath.Join(scratch, "journal")); err != nil {
		return err
	}
	if id, _ := dir.Identity(); !id.Joined {
		config.Founders = bootstrap.MembersOf(id.Peers)
	}
	if m.regions, m.journal, err = node.OpenState(p, config, func([]multiregion.Address) {}); err != nil {
		return err
	}
	m.journal.Start(unobserved{})
	m.checkpointed = m.journal.View()
	return nil
}

// copyFolder copies a folder's files, and not a mount's lost+found. It takes a missing folder for an empty one, as a node's start does.
func copyFolder(from, to string) (disk.Dir, error) {
	entries, err := os.ReadDir(from)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	dir, err := disk.OpenDir(to)
	for _, entry := range entries {
		if err == nil && !entry.IsDir() {
			err = copyFile(filepath.Join(from, entry.Name()), dir.Path(entry.Name()))
		}
	}
	return dir, err
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	target, err := os.Create(to)
	if err != nil {
		return errors.Join(err, source.Close())
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close(), source.Close())
}

// await repeats a step until it returns true.
func (m *offlineMember) await(ctx context.Context, step func() bool) error {
	done := make(chan struct{})
	var poll func()
	poll = func() {
		if step() {
			close(done)
		} else {
			m.loop.After(request.RetryPause, poll)
		}
	}
	m.loop.Post(poll)
	select {
	case <-done:
		return context.Cause(m.failure)
	case <-m.failure.Done():
		return context.Cause(m.failure)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// replayJournal applies what the journal knows to be committed. It then applies the
// rest of its log too, since clients may have been told that those writes succeeded.
func (m *offlineMember) replayJournal(ctx context.Context) (committed, whole *journal.View, err error) {
	group := m.journal.Group()
	if err := m.await(ctx, group.Idle); err != nil {
		return nil, nil, err
	}
	committed = m.journal.View()
	m.loop.Post(group.CommitAll)
	err = m.await(ctx, group.Idle)
	return committed, m.journal.View(), err
}

// replayRegions takes the regions as far as they can go, and stops the loop.
func (m *offlineMember) replayRegions(ctx context.Context) error {
	defer m.loop.Stop()
	var reached raftimpl.Index
	still := 0
	return m.await(ctx, func() bool {
		// A log that lacks the entry of the latest watermark may have that of an earlier one.
		offline.CatchUp(m.regions.Replicas, m.checkpointed.Ledger)
		progress, busy := offline.CatchUp(m.regions.Replicas, m.journal.View().Ledger)
		still++
		if busy || progress != reached {
			reached, still = progress, 0
		}
		return still >= stillPolls
	})
}

func (m *offlineMember) close() (err error) {
	m.loop.Stop()
	if m.platform.Host != nil {
		err = m.platform.Host.Close()
	}
	if m.engine != nil {
		err = errors.Join(err, m.engine.Close())
	}
	return err
}

// unobserved is a journal.Observer for a journal that serves nobody.
type unobserved struct{}

func (unobserved) Applied(*journal.View, []journal.Record) {}
func (unobserved) Loaded(*journal.View)                    {}
func (unobserved) StatusChanged(host.Status)               {}

// rebuild writes a new store, a checkpoint of the journal and an empty WAL.
func (m *offlineMember) rebuild(ctx context.Context, to *datadir.Rebuild, keys *offline.Salvage, self journal.Member, c ForceConfig) (err error) {
	badger, err := engine.OpenBadger(to.Store(), c.Logger)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, badger.Close()) }()
	store, err := mvcc.OpenStore(badger)
	if err != nil {
		return err
	}
	if err := keys.CopyTo(ctx, store); err != nil {
		return err
	}
	seed, err := journal.ForceNewCluster(m.journal, store, self, keys.SafePoint)
	if err != nil {
		return err
	}
	// The regions get the size that a split would leave them with.
	ledger, err := offline.Seed(store, []raftimpl.NodeID{self.ID}, seed.Watermark(), max(c.SplitBytes/2, 1))
	if err != nil {
		return err
	}
	checkpoints, err := disk.OpenDir(to.Journal())
	if err != nil {
		return err
	}
	if err := seed.Save(checkpoints, ledger); err != nil {
		return err
	}
	logs, err := disk.OpenDir(to.WAL())
	if err != nil {
		return err
	}
	empty, _, err := wal.Open(logs, wal.Options{})
	if err != nil {
		return err
	}
	return empty.Close()
}
