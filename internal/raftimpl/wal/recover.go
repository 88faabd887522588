package wal

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/wire"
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
	// tailBytes lie behind the last intact frame, and tornBytes of them are a torn write.
	tailBytes, tornBytes int64
}

func (w *WAL) recover(logger *slog.Logger) (map[LogID]Log, error) {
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
	r.logCut(logger)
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
		used := false
		err := tail{f, size, stamp{salt: r.salt, segment: s.number}}.scan(func(sector []byte, at stamp) {
			used = used || at.begins(sector[stampAt:]) || beginsFormat1Frame(sector, at)
		})
		if used {
			return damaged(r.dir, manifestName, "it is older than "+r.dir.Path(s.name()))
		}
		return err
	})
}

// readSegment replays a segment and sets its length.
func (r *recovery) readSegment(s *segment) error {
	err := withFile(r.dir, s.name(), func(f disk.File, size int64) error {
		frames := frameReader{
			input: bufio.NewReaderSize(io.NewSectionReader(f, 0, size), int(min(size, readBytes))),
			size:  size,
			next:  stamp{salt: r.salt, segment: s.number},
		}
		read := frames.read
		if r.isFormat1(s) {
			read = frames.readFormat1
		}
		for s == r.last() || frames.next.offset < s.length {
			at := frames.next
			body, ok, err := read()
			if err != nil {
				return err
			}
			if !ok {
				return r.checkTail(s, tail{f, size, at})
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

// checkTail decides whether the log may end where no intact frame is. It may not
// within what the manifest vouches for.
func (r *recovery) checkTail(s *segment, t tail) (err error) {
	var found finding
	switch {
	case t.start.offset < s.length:
		found.damaged = true
	case r.isFormat1(s):
		found, err = t.examineFormat1()
	default:
		found, err = t.examine(r.run)
	}
	if found.damaged {
		return damaged(r.dir, s.name(), fmt.Sprintf("the write at offset %d is cut short or fails its checksum", t.start.offset))
	}
	r.tailBytes, r.tornBytes = t.size-t.start.offset, found.tornBytes
	return err
}

// logCut comes before the cut, so that no crash can leave one unreported. A tail
// in which no write is recognized is normal, but is also all that remains of
// writes that the disk lost entirely, so it is reported too.
func (r *recovery) logCut(logger *slog.Logger) {
	if r.tailBytes == 0 {
		return
	}
	logger = logger.With("file", r.dir.Path(r.last().name()), "offset", r.last().length)
	if r.tornBytes > 0 {
		logger.Warn("cutting an incomplete write off the end of the WAL", "bytes", r.tornBytes)
	} else {
		logger.Info("cutting unused space off the end of the WAL", "bytes", r.tailBytes)
	}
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
	r.run++
	if len(r.list) == 0 {
		if err := r.start(1); err != nil {
			return err
		}
	} else if r.isFormat1(r.last()) {
		return r.turn(true, r.accounts.needs)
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
