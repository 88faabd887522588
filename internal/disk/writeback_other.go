//go:build !linux

package disk

// StartWriting does nothing here. On Linux it has the kernel begin to write a part of a file out.
func StartWriting(File, int64, int64) {}
