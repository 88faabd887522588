package disk

import "golang.org/x/sys/unix"

// StartWriting has the kernel begin to write a part of a file out, and does not wait for that. It
// promises nothing, but spares a later Sync one long burst, behind which other files' syncs would wait.
func StartWriting(f File, offset, bytes int64) {
	if f, isReal := f.(osFile); isReal {
		_ = unix.SyncFileRange(int(f.Fd()), offset, bytes, unix.SYNC_FILE_RANGE_WRITE) // Sync reports any error of the writing.
	}
}
