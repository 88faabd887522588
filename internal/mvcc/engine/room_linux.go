package engine

import "golang.org/x/sys/unix"

// freeBytes counts in fragments. Bsize is only the best size for a transfer, which
// network and FUSE file systems may set to hundreds of times that.
func freeBytes(s *unix.Statfs_t) float64 { return float64(s.Bavail) * float64(s.Frsize) }
