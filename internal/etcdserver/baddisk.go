package etcdserver

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

var diskAdvice = map[syscall.Errno]string{
	syscall.ENOSPC: "make room on the disk",
	syscall.EDQUOT: "raise the disk quota",
	syscall.EFBIG:  "lift the limit on file size (ulimit -f)",
	syscall.EMFILE: "raise the limit on open files (ulimit -n)",
	syscall.ENFILE: "raise the system's limit on open files",
	syscall.EIO:    "check the disk",
	syscall.EROFS:  "check the disk",
}

// withDiskAdvice says what to do about a failure of the disk. The engine's errors already do.
func withDiskAdvice(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	if advice, ok := diskAdvice[errno]; ok && !errors.Is(err, engine.ErrFailed) {
		return fmt.Errorf("%w; %s, then restart", err, advice)
	}
	return err
}
