package wal

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/hmetcd/hmetcd/raftimpl/disk"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

const readBytes = 256 << 10

func damaged(dir disk.Dir, name, how string) error {
	return fmt.Errorf("%s is damaged: %s; restore the data directory from a backup, or replace this node with an empty one",
		dir.Path(name), how)
}

// recovery reads a WAL to its end, and only then changes any file.
type recovery struct {
	*segments
	accounts *accounts
	logs     replay
	strays   []string // segments that a crash left outside the manifest
	// doubtful is the size of the last frame, unless the manifest vouches for it.
	doubtful int64
}

func (w *WAL) recover() (map[LogID]Log, error) {
	r := recovery{segments: w.segments, accounts: &w.accounts, logs: replay{}}
	if err := r.survey(); err != nil {
		return nil, err
	}
	for i := range r.list {
		if err := r.readSegment(&r.list[i]); err != nil {
			return nil, err
		}
	}
	if err := r.logs.check(); err != nil {
		return nil, damaged(r.dir, manifestName, err.Error())
	}
	if err := r.resume(); err != nil {
		if r.file != nil {
			err = errors.Join(err, r.file.Close())
		}
		return nil, err
	}
	return r.logs, nil
}

// survey loads the manifest, or makes one up for a new WAL, and sorts out the
// files that it does not list.
func (r *recovery) survey() error {
	names, err := r.dir.List()
	if err != nil {
		return err
	}
	isNew := !slices.Contains(names, manifestName)
	if isNew {
		// The salt decides nothing but bytes, so simulations stay repeatable.
		err = binary.Read(rand.Reader, binary.LittleEndian, &r.salt)
	} else {
		r.manifest, err = loadManifest(r.dir)
	}
	if err != nil {
		return err
	}
	for _, name := range names {
		number, isSegment := parseName(name, segmentSuffix)
		_, isSpare := parseName(name, spareSuffix)
		switch {
		case !isSegment && !isSpare:
		case isNew:
			return damaged(r.dir, manifestName, "it is missing")
		case isSpare:
			r.spares = append(r.spares, name)
		case len(r.list) == 0 || number > r.last().number:
			if err := r.checkUnused(segment{number: number}); err != nil {
				return err
			}
			r.strays = append(r.strays, name)
		case number < r.list[0].number:
			r.strays = append(r.strays, name)
		}
	}
	return nil
}

func (r *recovery) checkUnused(s segment) error {
	return withFile(r.dir, s.name(), func(f disk.File, size int64) error {
		used, err := findStamp(f, size, stamp{salt: r.salt, segment: s.number})
		if used {
			return damaged(r.dir, manifestName, "it is older than "+r.dir.Path(s.name()))
		}
		return err
	})
}

// readSegment replays a segment and sets its length. A write begins only when
// the one before is durable. So a bad frame is a torn write if it lies beyond
// what the manifest vouches for and no frame was begun behind it, and is
// damage otherwise.
func (r *recovery) readSegment(s *segment) error {
	err := withFile(r.dir, s.name(), func(f disk.File, size int64) error {
		frames := frameReader{
			input: bufio.NewReaderSize(io.NewSectionReader(f, 0, size), int(min(size, readBytes))),
			size:  size,
			next:  stamp{salt: r.salt, segment: s.number},
		}
		for s == r.last() || frames.next.offset < s.length {
			at := frames.next
			body, ok, err := frames.read()
			if err != nil {
				return err
			}
			if !ok {
				return r.checkTorn(f, size, s, at)
			}
			if !r.replayFrame(body, s.number) {
				return damaged(r.dir, s.name(), fmt.Sprintf("the write at offset %d is malformed", at.offset))
			}
			if frames.next.offset > s.length {
				s.length, r.doubtful = frames.next.offset, frames.next.offset-at.offset
			}
		}
		r.endedBytes += s.length
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return damaged(r.dir, s.name(), "it is missing")
	}
	return err
}

func (r *recovery) checkTorn(f disk.File, size int64, s *segment, bad stamp) error {
	behind := bad
	behind.offset += disk.SectorBytes
	followed, err := findStamp(f, size, behind)
	if followed || bad.offset < s.length {
		return damaged(r.dir, s.name(), fmt.Sprintf("the write at offset %d is cut short or fails its checksum", bad.offset))
	}
	return err
}

func (r *recovery) replayFrame(body []byte, segment uint64) bool {
	records := wire.NewReader(body)
	for records.More() {
		u := decodeUpdate(records)
		r.logs.apply(u)
		r.accounts.record(u, segment)
	}
	return records.Finish() == nil
}

// resume makes durable what was read, which after a killed process may so far
// be only in the kernel's cache, and opens the last segment for writing.
func (r *recovery) resume() error {
	if len(r.list) == 0 {
		// The manifest comes first, so that segments without one mean damage.
		if err := r.save(r.dir); err != nil {
			return err
		}
	} else if err := r.reopen(); err != nil {
		return err
	}
	if err := r.dir.Sync(); err != nil {
		return err
	}
	for _, name := range r.strays {
		if err := r.dir.Remove(name); err != nil {
			return err
		}
	}
	if len(r.list) == 0 {
		if err := r.start(1); err != nil {
			return err
		}
	}
	return r.save(r.dir)
}

func (r *recovery) reopen() (err error) {
	if r.file, err = r.dir.Open(r.last().name()); err != nil {
		return err
	}
	// Sectors of a torn write must not remain for a later one to complete.
	r.fileBytes = r.last().length
	if err := r.file.Truncate(r.fileBytes); err != nil {
		return err
	}
	// After a failed sync, Linux keeps serving pages that it will never write.
	// Only writing them again makes the next sync cover them.
	from := r.fileBytes - r.doubtful
	if _, err := io.Copy(io.NewOffsetWriter(r.file, from), io.NewSectionReader(r.file, from, r.doubtful)); err != nil {
		return err
	}
	return r.file.Sync()
}
