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

// checkpointName is the checkpoint's file. It holds the generation of the change index,
// the chunks of the encoded contents, each after its length, and a CRC-32C of all that.
// The file has no version of its own, because the data directory's format covers it.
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

// readCheckpoint returns the checkpoint's contents and the generation of its change
// index. The generation is zero if there is no checkpoint.
func readCheckpoint(dir disk.Dir) (saved contents, index mvcc.Generation, err error) {
	// A killed process may have renamed the file without syncing the directory. What
	// is read here must not vanish in a later power cut.
	if err := dir.Sync(); err != nil {
		return saved, 0, err
	}
	data, err := disk.ReadFile(dir, checkpointName)
	if errors.Is(err, fs.ErrNotExist) {
		return saved, 0, nil
	}
	if err != nil {
		return saved, 0, err
	}
	r, intact := wire.NewCheckedReader(data)
	if !intact {
		return saved, 0, fmt.Errorf("%s has a wrong checksum: %w", dir.Path(checkpointName), mvcc.ErrDamaged)
	}
	saved = newContents(nil)
	index = mvcc.Generation(r.Uint())
	for r.More() && err == nil {
		err = saved.decode(r.Bytes())
	}
	if err := errors.Join(err, r.Finish()); err != nil {
		return saved, 0, fmt.Errorf("%s: %w", dir.Path(checkpointName), err)
	}
	return saved, index, nil
}

// StoredMembers returns the members in the last checkpoint, or none if there is no
// checkpoint that can be read.
func StoredMembers(dir disk.Dir) []Member {
	saved, generation, err := readCheckpoint(dir)
	if err != nil || generation == 0 {
		return nil
	}
	return saved.state.Members
}
