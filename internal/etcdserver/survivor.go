package etcdserver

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
	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// stillPolls is how many looks must find the regions unchanged before they count as done.
const stillPolls = 30

// survivor is a member's journal and regions, cut off from all other nodes, and
// with no sequencer. What they write goes to a scratch folder.
type survivor struct {
	loop    *loop.Real
	env     multiregion.Env
	engine  *engine.Badger
	regions *multiregion.Node
	journal *journal.Journal
	// checkpointed is the view that the replay starts from.
	checkpointed *journal.View
	failure      context.Context
}

func openSurvivor(dir *datadir.Dir, scratch string, c Config) (s *survivor, err error) {
	id, _ := dir.Identity()
	failure, fail := context.WithCancelCause(context.Background())
	s = &survivor{loop: loop.NewReal(), failure: failure}
	s.env = multiregion.Env{
		Self:            id.Node,
		Loop:            s.loop,
		Network:         peer.NewTransport(peer.Config{Self: id.Node, Loop: s.loop}),
		Rand:            rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
		Logger:          slog.New(slog.DiscardHandler),
		Fail:            fail,
		ElectionTimeout: c.ElectionTimeout,
	}
	if err := s.open(dir, scratch, c); err != nil {
		return nil, cmp.Or(err, s.close())
	}
	s.loop.Start()
	return s, nil
}

func (s *survivor) open(dir *datadir.Dir, scratch string, c Config) error {
	wal, err := copyFolder(dir.WAL(), filepath.Join(scratch, "wal"))
	if err != nil {
		return err
	}
	if s.env.Host, err = host.Open(hostConfig(s.env, wal, c)); err != nil {
		return err
	}
	if s.engine, err = engine.OpenShadow(dir.Store(), filepath.Join(scratch, "store"), s.env.Logger); err != nil {
		return err
	}
	if s.env.Store, err = mvcc.OpenStore(s.engine); err != nil {
		return err
	}
	s.env.FlushTracker = mvcc.NewFlushTracker(s.env.Store, s.loop, s.env.Fail)

	config := journal.Config{CheckpointEntries: c.SnapshotCount}
	if config.Dir, err = copyFolder(dir.Journal(), filepath.Join(scratch, "journal")); err != nil {
		return err
	}
	var founders []raftimpl.NodeID
	if id, _ := dir.Identity(); !id.Joined {
		config.Founders = membersOf(id.Peers)
		for _, m := range config.Founders {
			founders = append(founders, m.ID)
		}
	}
	if s.regions, err = multiregion.OpenNode(s.env, founders, func([]multiregion.Address) {}); err != nil {
		return err
	}
	if s.journal, err = openJournal(s.env, s.regions, config); err == nil {
		s.journal.Start(unobserved{})
		s.checkpointed = s.journal.View()
	}
	return err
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
func (s *survivor) await(ctx context.Context, step func() bool) error {
	done := make(chan struct{})
	var poll func()
	poll = func() {
		if step() {
			close(done)
		} else {
			s.loop.After(retryPause, poll)
		}
	}
	s.loop.Post(poll)
	select {
	case <-done:
		return context.Cause(s.failure)
	case <-s.failure.Done():
		return context.Cause(s.failure)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// replayJournal applies what the journal knows to be committed, and then the
// rest of its log, which may have been acknowledged all the same.
func (s *survivor) replayJournal(ctx context.Context) (committed, whole *journal.View, err error) {
	group := s.journal.Group()
	if err := s.await(ctx, group.Idle); err != nil {
		return nil, nil, err
	}
	committed = s.journal.View()
	s.loop.Post(group.CommitAll)
	err = s.await(ctx, group.Idle)
	return committed, s.journal.View(), err
}

// replayRegions takes the regions as far as they can go, and stops the loop.
func (s *survivor) replayRegions(ctx context.Context) error {
	defer s.loop.Stop()
	var reached raftimpl.Index
	still := 0
	return s.await(ctx, func() bool {
		// A log that lacks the entry of the latest mark may have that of an earlier one.
		s.regions.CatchUp(s.checkpointed.Ledger)
		progress, busy := s.regions.CatchUp(s.journal.View().Ledger)
		if still++; busy || progress != reached {
			reached, still = progress, 0
		}
		return still >= stillPolls
	})
}

func (s *survivor) close() (err error) {
	s.loop.Stop()
	if s.env.Host != nil {
		err = s.env.Host.Close()
	}
	if s.engine != nil {
		err = errors.Join(err, s.engine.Close())
	}
	return err
}

// unobserved is a journal.Observer for a journal that serves nobody.
type unobserved struct{}

func (unobserved) Applied(*journal.View, []journal.Record) {}
func (unobserved) Loaded(*journal.View)                    {}
func (unobserved) StatusChanged(host.Status)               {}
