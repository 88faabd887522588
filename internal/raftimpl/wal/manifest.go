package wal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/wire"
)

const (
	manifestName = "wal.manifest"
	magic        = "HMETCDWL"
	// formatVersion covers all the files. Every version keeps the manifest's
	// magic, version and checksum where they are.
	formatVersion = 2
)

// manifest says which segments must exist and how much of each must be whole.
// Without it, a lost first or last segment would look like a shorter WAL.
type manifest struct {
	// salt is a random number that is chosen once for each WAL. See frameID.
	salt uint64
	// run counts the times that the WAL was opened. It is part of every mark. So the sectors of a
	// torn write never count toward a later frame in the same place, even if the file system brings
	// the truncated blocks back.
	run uint64
	// lastFormat1 is the number of the last segment of format 1, or zero.
	lastFormat1 uint64

	list []segment // oldest first, numbered consecutively
}

type segment struct {
	number uint64
	// length is the bytes of the segment's durable frames. In the stored manifest, that of the last
	// segment may be out of date and too small.
	length int64
}

func (m manifest) encode() []byte {
	w := wire.Writer(magic)
	w.Uint(formatVersion)
	w = binary.LittleEndian.AppendUint64(w, m.salt)
	w.Uint(m.run)
	w.Uint(m.lastFormat1)
	for _, s := range m.list {
		w.Uint(s.number)
		w.Uint(uint64(s.length))
	}
	return binary.LittleEndian.AppendUint32(w, crc32.Checksum(w, castagnoli))
}

func (m manifest) save(dir disk.Dir) error { return disk.Replace(dir, manifestName, m.encode()) }

func loadManifest(dir disk.Dir) (manifest, error) {
	data, err := disk.ReadFile(dir, manifestName)
	if err != nil {
		return manifest{}, err
	}
	end := len(data) - crc32.Size
	if end < len(magic) || !bytes.HasPrefix(data, []byte(magic)) ||
		crc32.Checksum(data[:end], castagnoli) != binary.LittleEndian.Uint32(data[end:]) {
		return manifest{}, damaged(dir, manifestName, "its checksum is wrong")
	}
	r := wire.NewReader(data[len(magic):end])
	version := r.Uint()
	if version > formatVersion {
		return manifest{}, fmt.Errorf("%s has format %d, and this release reads only up to %d: run a newer release",
			dir.Path(manifestName), version, formatVersion)
	}
	var m manifest
	if version == 1 {
		m = decodeFormat1Manifest(r)
	} else {
		m = manifest{salt: decodeSalt(r), run: r.Uint(), lastFormat1: r.Uint(), list: decodeSegments(r)}
	}
	if version == 0 || r.Finish() != nil {
		return manifest{}, damaged(dir, manifestName, "it is malformed")
	}
	return m, nil
}

func decodeSalt(r *wire.Reader) (salt uint64) {
	for shift := 0; shift < 64; shift += 8 {
		salt |= uint64(r.Byte()) << shift
	}
	return salt
}

func decodeSegments(r *wire.Reader) (list []segment) {
	for r.More() {
		s := segment{number: r.Uint(), length: int64(r.Uint())}
		if s.length < 0 || len(list) > 0 && s.number != list[len(list)-1].number+1 {
			r.Fail()
		}
		list = append(list, s)
	}
	return list
}

func withFile(dir disk.Dir, name string, use func(f disk.File, size int64) error) error {
	f, err := dir.Open(name)
	if err != nil {
		return err
	}
	size, err := f.Size()
	if err == nil {
		err = use(f, size)
	}
	return errors.Join(err, f.Close())
}
