package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// A checkpoint file is the generation of the change index, an image's chunks,
// each behind its length, and a CRC-32C of all that. The data directory's
// format version covers it.
const checkpointName = "checkpoint"

// writeCheckpoint replaces the checkpoint, atomically and durably.
func writeCheckpoint(dir disk.Dir, index mvcc.Generation, chunks [][]byte) error {
	w := make(wire.Writer, 0, sizeOf(chunks)+(len(chunks)+2)*binary.MaxVarintLen64)
	w.Uint(uint64(index))
	for _, chunk := range chunks {
		w.Bytes(chunk)
	}
	return disk.Replace(dir, checkpointName, w.WithChecksum())
}

// readCheckpoint returns generation zero if there is none.
func readCheckpoint(dir disk.Dir) (img contents, index mvcc.Generation, err error) {
	// A killed process may have renamed the file and not synced that.
	if err := dir.Sync(); err != nil {
		return img, 0, err
	}
	data, err := disk.ReadFile(dir, checkpointName)
	if errors.Is(err, fs.ErrNotExist) {
		return img, 0, nil
	}
	if err != nil {
		return img, 0, err
	}
	r, intact := wire.NewCheckedReader(data)
	if !intact {
		return img, 0, fmt.Errorf("%s has a wrong checksum: %w", dir.Path(checkpointName), mvcc.ErrDamaged)
	}
	img, index = newContents(nil), mvcc.Generation(r.Uint())
	for r.More() && err == nil {
		err = img.decode(r.Bytes())
	}
	if err := errors.Join(err, r.Finish()); err != nil {
		return img, 0, fmt.Errorf("%s: %w", dir.Path(checkpointName), err)
	}
	return img, index, nil
}

// StoredMembers returns those of the last checkpoint, or none if it cannot be read.
func StoredMembers(dir disk.Dir) []Member {
	img, generation, err := readCheckpoint(dir)
	if err != nil || generation == 0 {
		return nil
	}
	return img.state.Members
}
