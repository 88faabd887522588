//go:build !linux

package harness

import "syscall"

// dieWithParent needs Linux. Elsewhere a child outlives a test process that is itself killed.
func dieWithParent(*syscall.SysProcAttr) {}
