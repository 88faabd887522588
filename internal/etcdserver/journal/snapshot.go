package journal

import (
	"errors"
	"io"

	"github.com/hmetcd/hmetcd/internal/trace"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// snapshotSource sends the journal to a member that is behind the log's cut. It yields
// the chunks of the contents, and then the pages of the change index from the compaction
// point on.
type snapshotSource struct {
	journal  *Journal
	contents contents
	// chunks are the chunks of contents that are still to be sent. The first call of Next
	// encodes them, because it runs in a job.
	encoded bool
	chunks  [][]byte
	// index is the journal's live change index, and next is its first revision that has not
	// been sent.
	index *mvcc.ChangeIndex
	next  mvcc.Revision
}

func (s *snapshotSource) Header() []byte { return nil }
func (s *snapshotSource) Close()         {}

func (s *snapshotSource) Next() ([]byte, error) {
	if !s.encoded {
		s.chunks = s.contents.encode()
		s.encoded = true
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
		// If the index lacks a page, the snapshot is sent without it, since there may be no better
		// one. The store is marked as damaged, so that it no longer passes for a sound copy.
		s.journal.config.Store.NoteDamage(s.journal.VerifyIndex())
		return nil, io.EOF
	}
	s.next = last + 1
	return append([]byte{partIndexPage}, page...), nil
}

// snapshotSink receives a snapshot beside the journal's present state. The change index
// goes into a new generation of the store. Writing the checkpoint file, in Commit, is
// the moment at which a restart would find the new state and not the old.
type snapshotSink struct {
	journal  *Journal
	contents contents
	// chunks are those of contents as they arrived, which Commit writes to the checkpoint file.
	chunks   [][]byte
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

// Prepare waits for the checkpointer's jobs, so that no older checkpoint overwrites the
// snapshot's.
func (s *snapshotSink) Prepare(ready func(bool)) {
	cp := s.journal.checkpointer
	cp.installing = true
	s.prepared = true
	cp.run("waiting for the journal's checkpoint", func() error { return nil }, func() { ready(len(s.chunks) > 0) })
}

func (s *snapshotSink) Commit() error {
	store := s.journal.config.Store
	if _, err := markCovered(store, s.contents.applied.Index); err != nil {
		return err
	}
	if err := store.Flush(); err != nil {
		return err
	}
	return writeCheckpoint(s.journal.checkpointer.dir, s.index.Generation(), s.chunks)
}

func (s *snapshotSink) Install() {
	j, cp := s.journal, s.journal.checkpointer
	old := cp.index.Generation()
	cp.index = s.index
	cp.installing = false
	cp.entries, cp.logSize = 0, 0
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
