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

// recovery is the state of Open. It reads the whole WAL before it changes any file, so that a
// damaged WAL is left as it was found.
type recovery struct {
	*segments
	accounts *accounts
	logs     replay
	strays   []string // segments that a crash left outside the manifest
	// unsyncedBytes is the size of the last frame, which may never have been synced. It is zero if
	// the manifest covers that frame.
	unsyncedBytes int64
	// remainderBytes lie after the last intact frame, and tornBytes of those belong to a torn write.
	remainderBytes, tornBytes int64
}

func (w *WAL) recover(logger *slog.Logger) (map[LogID]Log, error) {
	r := recovery{segments: w.segments, accounts: &w.accounts, logs: replay{}}
	if err := r.sortFiles(); err != nil {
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
	r.logTruncation(logger)
	if err := r.resume(); err != nil {
		if r.file != nil {
			err = errors.Join(err, r.file.Close())
		}
		return nil, err
	}
	return r.logs, nil
}

// sortFiles loads the manifest, or makes one for a new WAL. Among the files that it does not list,
// it finds the spares and the strays.
func (r *recovery) sortFiles() error {
	names, err := r.dir.List()
	if err != nil {
		return err
	}
	isNew := !slices.Contains(names, manifestName)
	if isNew {
		// The salt changes only the bytes on disk and no decision, so simulations stay repeatable.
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

// checkUnused fails if a segment beyond the manifest's last holds a frame. Nothing is written to a
// segment before the manifest lists it, so the manifest would then be out of date.
func (r *recovery) checkUnused(s segment) error {
	return withFile(r.dir, s.name(), func(f disk.File, size int64) error {
		used := false
		err := remainder{f, size, frameID{salt: r.salt, segment: s.number}}.scan(func(sector []byte, at frameID) {
			used = used || at.begins(sector[frameIDAt:]) || beginsFormat1Frame(sector, at)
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
			next:  frameID{salt: r.salt, segment: s.number},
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
				return r.checkRemainder(s, remainder{f, size, at})
			}
			if !r.replayFrame(body, s.number) {
				return damaged(r.dir, s.name(), fmt.Sprintf("the write at offset %d is malformed", at.offset))
			}
			if frames.next.offset > s.length {
				s.length = frames.next.offset
				r.unsyncedBytes = frames.next.offset - at.offset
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

// checkRemainder is called where no intact frame follows. It decides whether the WAL ends there or
// is damaged. It can never end before the length that the manifest records.
func (r *recovery) checkRemainder(s *segment, t remainder) (err error) {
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
	r.remainderBytes = t.size - t.start.offset
	r.tornBytes = found.tornBytes
	return err
}

// logTruncation reports what resume is about to truncate. It comes first, so that no crash can leave
// a truncation unreported. A remainder with no trace of a write is normal. But it is also all that
// would be left of writes that the disk lost entirely, so it is reported too.
func (r *recovery) logTruncation(logger *slog.Logger) {
	if r.remainderBytes == 0 {
		return
	}
	logger = logger.With("file", r.dir.Path(r.last().name()), "offset", r.last().length)
	if r.tornBytes > 0 {
		logger.Warn("cutting an incomplete write off the end of the WAL", "bytes", r.tornBytes)
	} else {
		logger.Info("cutting unused space off the end of the WAL", "bytes", r.remainderBytes)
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

// resume makes everything that was read durable, and opens the last segment for writing. If the last
// process was killed, some of what was read may so far be only in the kernel's cache.
func (r *recovery) resume() error {
	if len(r.list) == 0 {
		// The manifest is written before the first segment, so that segments without a manifest
		// always mean damage.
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
		return r.rotate(true, r.accounts.needs)
	}
	return r.save(r.dir)
}

func (r *recovery) reopen() (err error) {
	if r.file, err = r.dir.Open(r.last().name()); err != nil {
		return err
	}
	// Truncate the remainder, so that sectors of a torn write cannot become part of a later frame.
	r.fileBytes = r.last().length
	if err := r.file.Truncate(r.fileBytes); err != nil {
		return err
	}
	// After a failed sync, Linux keeps serving pages that it will never write.
	// Only writing them again makes the next sync cover them.
	from := r.fileBytes - r.unsyncedBytes
	if _, err := io.Copy(io.NewOffsetWriter(r.file, from), io.NewSectionReader(r.file, from, r.unsyncedBytes)); err != nil {
		return err
	}
	return r.file.Sync()
}
