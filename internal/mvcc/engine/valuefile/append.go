package valuefile

import "github.com/hmetcd/hmetcd/internal/disk"

const (
	// MaxRecordBytes bounds an owner and its value together, so that a file's offsets fit in an ID.
	MaxRecordBytes = 3 << 30
	// bufferBytes is how much Append gathers for one write.
	bufferBytes = 256 << 10
	// writebackBytes is a power of two. The disk is given that much at a time, ahead of a Sync.
	writebackBytes = 512 << 10
	// maxUnsynced bounds the files that stay open until a Sync.
	maxUnsynced = 4
)

// appender is the state of the goroutine that appends.
type appender struct {
	// active is the file that takes values, or nil. The appender is one of its users.
	active *file
	// buffer has the records that follow those in active.
	buffer []byte
}

// Append adds a value. It can be read after Commit, and survives a power cut after a Sync that follows that.
func (s *Set) Append(owner, value []byte) (Ref, error) {
	if s.active != nil && s.active.bytes.Load()+int64(len(s.buffer)) >= s.fileBytes {
		if err := s.seal(); err != nil {
			return Ref{}, err
		}
	}
	if s.active == nil {
		if err := s.startFile(); err != nil {
			return Ref{}, s.fail(err)
		}
	}
	start := len(s.buffer)
	s.buffer = appendRecord(s.buffer, owner, value)
	ref := Ref{firstID(s.active.number) + ID(s.active.bytes.Load()) + ID(start), uint32(len(s.buffer) - start)}
	if len(s.buffer) >= bufferBytes {
		return ref, s.Commit()
	}
	return ref, s.Failure()
}

// startFile lists a new file before any of its IDs is given out, so that no crash can have them given out again.
func (s *Set) startFile() error {
	if len(s.unsyncedFiles()) >= maxUnsynced {
		if err := s.Sync(); err != nil {
			return err
		}
	}
	number := s.takeNumber()
	f := &file{number: number, first: number}
	opened, err := s.dir.Create(f.name())
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.handles.makeRoom()
	s.handles.add(f, opened)
	f.users++
	s.mu.Unlock()
	if err := s.changeList(func(files []*file) []*file { return append(files, f) }); err != nil {
		return err
	}
	s.active = f
	return nil
}

// Commit writes what has been appended.
func (s *Set) Commit() error {
	if err := s.Failure(); err != nil || len(s.buffer) == 0 {
		return err
	}
	f, written := s.active, int64(len(s.buffer))
	if _, err := f.opened.WriteAt(s.buffer, f.bytes.Load()); err != nil {
		return s.fail(err)
	}
	// Only whole pieces are written early, so that no page is written twice.
	end := f.bytes.Add(written)
	if from, to := (end-written)&^(writebackBytes-1), end&^(writebackBytes-1); to > from {
		disk.StartWriting(f.opened, from, to-from)
	}
	s.size.Add(written)
	if s.buffer = s.buffer[:0]; cap(s.buffer) > 8*bufferBytes {
		s.buffer = nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f.unsynced = true
	return nil
}

// seal commits, and has later values go to a new file.
func (s *Set) seal() error {
	err := s.Commit()
	if err == nil && s.active != nil {
		s.release(s.active)
		s.active = nil
	}
	return err
}

// Sync makes every committed value survive a power cut.
func (s *Set) Sync() error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	for _, f := range s.unsyncedFiles() {
		if s.beginSync(f) {
			err := f.opened.Sync()
			s.release(f)
			if err != nil {
				return s.fail(err)
			}
		}
	}
	return s.Failure()
}

func (s *Set) unsyncedFiles() (files []*file) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.handles.open {
		if f.unsynced {
			files = append(files, f)
		}
	}
	return files
}

// beginSync makes the caller a user of the file, unless that has been rewritten meanwhile.
func (s *Set) beginSync(f *file) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !f.unsynced {
		return false
	}
	f.unsynced = false
	f.users++
	return true
}
