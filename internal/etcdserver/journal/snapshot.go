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
	return &snapshotSource{journal: j, image: j.image.clone(), index: j.archive.index, next: j.image.state.Compacted}
}

// snapshotSource yields an image, and then the change index from the compaction point on.
type snapshotSource struct {
	journal *Journal
	image   image
	encoded bool
	chunks  [][]byte
	index   *mvcc.ChangeIndex
	next    mvcc.Revision
}

func (s *snapshotSource) Header() []byte { return nil }
func (s *snapshotSource) Close()         {}

func (s *snapshotSource) Next() ([]byte, error) {
	if !s.encoded {
		s.encoded, s.chunks = true, s.image.encode()
	}
	if len(s.chunks) > 0 {
		chunk := s.chunks[0]
		s.chunks = s.chunks[1:]
		return chunk, nil
	}
	page, last, err := s.index.ExportPage(s.next, s.image.state.Revision)
	switch {
	case err != nil:
		return nil, err
	case s.journal.View().Index != s.index:
		return nil, errors.New("the journal was replaced while its snapshot was being read")
	case s.next <= s.image.state.Revision && s.journal.View().SafePoint > max(s.next, 0):
		return nil, errors.New("the change index was trimmed while its snapshot was being read")
	case len(page) == 0:
		// A missing page goes with the snapshot, which may be the only one to be had. It must not be reseeded from again.
		s.journal.env.Store.NoteDamage(s.journal.VerifyIndex())
		return nil, io.EOF
	}
	s.next = last + 1
	return append([]byte{partIndexPage}, page...), nil
}

// ReceiveSnapshot implements host.Machine.
func (j *Journal) ReceiveSnapshot(host.Progress, []byte) (host.SnapshotSink, error) {
	return &snapshotSink{journal: j, image: newImage(nil)}, nil
}

type snapshotSink struct {
	journal  *Journal
	image    image
	chunks   [][]byte // of the image, for its checkpoint
	index    *mvcc.ChangeIndex
	prepared bool
}

func (s *snapshotSink) Write(chunk []byte) (err error) {
	if s.index == nil {
		if s.index, err = s.journal.env.Store.NewChangeIndex(); err != nil {
			return err
		}
	}
	if len(chunk) == 0 || chunk[0] != partIndexPage {
		s.chunks = append(s.chunks, chunk)
		return s.image.decode(chunk)
	}
	if err := s.index.ImportPage(chunk[1:]); err != nil {
		return err
	}
	return s.index.Store()
}

// Prepare waits for the archive's jobs, so that no older checkpoint lands on this one.
func (s *snapshotSink) Prepare(ready func(bool)) {
	a := s.journal.archive
	a.installing, s.prepared = true, true
	a.run("waiting for the journal's checkpoint", func() error { return nil }, func() { ready(len(s.chunks) > 0) })
}

func (s *snapshotSink) Commit() error {
	store := s.journal.env.Store
	if _, err := cover(store, s.image.applied.Index); err != nil {
		return err
	}
	if err := store.Flush(); err != nil {
		return err
	}
	return writeCheckpoint(s.journal.archive.dir, s.index.Generation(), s.chunks)
}

func (s *snapshotSink) Install() {
	j, a := s.journal, s.journal.archive
	old := a.index.Generation()
	a.index, a.installing, a.entries, a.logSize = s.index, false, 0, 0
	j.image = s.image
	j.loaded()
	j.env.FlushTracker.Erase(mvcc.StoredSpan{Generation: old}, true)
	j.env.Logger.Info("installed a journal snapshot", "index", j.image.applied.Index, "revision", j.image.state.Revision)
	j.env.Trace.Emit(trace.Event{Kind: trace.JournalSnapshotInstalled})
}

func (s *snapshotSink) Abort() {
	if s.prepared {
		s.journal.archive.installing = false
	}
	if s.index != nil {
		s.journal.env.FlushTracker.Erase(mvcc.StoredSpan{Generation: s.index.Generation()}, true)
	}
}
