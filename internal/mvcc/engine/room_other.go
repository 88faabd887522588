//go:build !linux

package engine

import "golang.org/x/sys/unix"

func freeBytes(s *unix.Statfs_t) float64 { return float64(s.Bavail) * float64(s.Bsize) }
