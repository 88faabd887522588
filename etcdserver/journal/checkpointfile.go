package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"

	"github.com/hmetcd/hmetcd/mvcc"
	"github.com/hmetcd/hmetcd/raftimpl/disk"
	"github.com/hmetcd/hmetcd/raftimpl/wire"
)

// A checkpoint file is the generation of the change index, an image's chunks,
// each behind its length, and a CRC-32C of all that. The data directory's
// format version covers it.
const (
	checkpointName = "checkpoint"
	checkpointTemp = "checkpoint.tmp"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// writeCheckpoint replaces the checkpoint, atomically and durably.
func writeCheckpoint(dir disk.Dir, index mvcc.Generation, chunks [][]byte) error {
	var w wire.Writer
	w.Uint(uint64(index))
	for _, chunk := range chunks {
		w.Bytes(chunk)
	}
	w = binary.BigEndian.AppendUint32(w, crc32.Checksum(w, castagnoli))

	file, err := dir.Create(checkpointTemp)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(w, 0); err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := dir.Rename(checkpointTemp, checkpointName); err != nil {
		return err
	}
	return dir.Sync()
}

// readCheckpoint returns generation zero if there is none.
func readCheckpoint(dir disk.Dir) (img image, index mvcc.Generation, err error) {
	// A killed process may have renamed the file and not synced that.
	if err := dir.Sync(); err != nil {
		return img, 0, err
	}
	data, err := readFile(dir, checkpointName)
	if errors.Is(err, fs.ErrNotExist) {
		return img, 0, nil
	}
	if err != nil {
		return img, 0, err
	}
	end := len(data) - crc32.Size
	if end < 0 || crc32.Checksum(data[:end], castagnoli) != binary.BigEndian.Uint32(data[end:]) {
		return img, 0, fmt.Errorf("%s is damaged: restore this member from a healthy one", dir.Path(checkpointName))
	}
	r := wire.NewReader(data[:end])
	img, index = newImage(nil), mvcc.Generation(r.Uint())
	for r.More() && err == nil {
		err = img.decode(r.Bytes())
	}
	if err := errors.Join(err, r.Finish()); err != nil {
		return img, 0, fmt.Errorf("%s: %w", dir.Path(checkpointName), err)
	}
	return img, index, nil
}

func readFile(dir disk.Dir, name string) (data []byte, err error) {
	file, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	size, err := file.Size()
	if err == nil && size > 0 {
		data = make([]byte, size)
		_, err = file.ReadAt(data, 0)
	}
	return data, errors.Join(err, file.Close())
}
