package journal

import (
	"errors"
	"io"

	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl/host"
)

// OpenSnapshot implements host.Machine.
func (j *Journal) OpenSnapshot() host.SnapshotSource {
	return &snapshotSource{journal: j, contents: j.contents.clone(), index: j.checkpointer.index, next: j.contents.state.Compacted}
}

// snapshotSource yields an image, and then the change index from the compaction point on.
type snapshotSource struct {
	journal  *Journal
	contents contents
	encoded  bool
	chunks   [][]byte
	index    *mvcc.ChangeIndex
	next     mvcc.Revision
}

func (s *snapshotSource) Header() []byte { return nil }
func (s *snapshotSource) Close()         {}

func (s *snapshotSource) Next() ([]byte, error) {
	if !s.encoded {
		s.encoded, s.chunks = true, s.contents.encode()
	}
	if len(s.chunks) > 0 {
		chunk := s.chunks[0]
		s.chunks = s.chunks[1:]
		return chunk, nil
	}
	page, last, err := s.index.ExportPage(s.next, s.contents.state.Revision)
	switch {
	case err != nil:
		return nil, err
	case s.journal.View().Index != s.index:
		return nil, errors.New("the journal was replaced while its snapshot was being read")
	case s.next <= s.contents.state.Revision && s.journal.View().SafePoint > max(s.next, 0):
		return nil, errors.New("the change index was trimmed while its snapshot was being read")
	case len(page) == 0:
		// A missing page goes with the snapshot, which may be the only one to be had. It must not be reseeded from again.
		s.journal.config.Store.NoteDamage(s.journal.VerifyIndex())
		return nil, io.EOF
	}
	s.next = last + 1
	return append([]byte{partIndexPage}, page...), nil
}

// ReceiveSnapshot implements host.Machine.
func (j *Journal) ReceiveSnapshot(host.Progress, []byte) (host.SnapshotSink, error) {
	return &snapshotSink{journal: j, contents: newContents(nil)}, nil
}

type snapshotSink struct {
	journal  *Journal
	contents contents
	chunks   [][]byte // of the image, for its checkpoint
	index    *mvcc.ChangeIndex
	prepared bool
}

func (s *snapshotSink) Write(chunk []byte) (err error) {
	if s.index == nil {
		if s.index, err = s.journal.config.Store.NewChangeIndex(); err != nil {
			return err
		}
	}
	if len(chunk) == 0 || chunk[0] != partIndexPage {
		s.chunks = append(s.chunks, chunk)
		return s.contents.decode(chunk)
	}
	if err := s.index.ImportPage(chunk[1:]); err != nil {
		return err
	}
	return s.index.Store()
}

// Prepare waits for the checkpointer's jobs, so that no older checkpoint lands on this one.
func (s *snapshotSink) Prepare(ready func(bool)) {
	a := s.journal.checkpointer
	a.installing, s.prepared = true, true
	a.run("waiting for the journal's checkpoint", func() error { return nil }, func() { ready(len(s.chunks) > 0) })
}

func (s *snapshotSink) Commit() error {
	store := s.journal.config.Store
	if _, err := cover(store, s.contents.applied.Index); err != nil {
		return err
	}
	if err := store.Flush(); err != nil {
		return err
	}
	return writeCheckpoint(s.journal.checkpointer.dir, s.index.Generation(), s.chunks)
}

func (s *snapshotSink) Install() {
	j, a := s.journal, s.journal.checkpointer
	old := a.index.Generation()
	a.index, a.installing, a.entries, a.logSize = s.index, false, 0, 0
	j.contents = s.contents
	j.loaded()
	j.config.FlushTracker.Erase(mvcc.StoredSpan{Generation: old}, true)
	j.config.Logger.Info("installed a journal snapshot", "index", j.contents.applied.Index, "revision", j.contents.state.Revision)
	j.config.Trace.Emit(trace.Event{Kind: trace.JournalSnapshotInstalled})
}

func (s *snapshotSink) Abort() {
	if s.prepared {
		s.journal.checkpointer.installing = false
	}
	if s.index != nil {
		s.journal.config.FlushTracker.Erase(mvcc.StoredSpan{Generation: s.index.Generation()}, true)
	}
}
