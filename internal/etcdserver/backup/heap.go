package backup

import "runtime/debug"

const gcPercent = 33

// CollectOften keeps the process's heap near what is live, until undo. A cut
// turns the whole store into garbage, which would otherwise double the 250 MiB
// that Badger's merges can hold. Those have no pointers, so collecting is cheap.
func CollectOften() (undo func()) {
	was := debug.SetGCPercent(gcPercent)
	if was <= gcPercent {
		debug.SetGCPercent(was) // The operator has chosen, or another cut will undo it.
		return func() {}
	}
	return func() { debug.SetGCPercent(was) }
}
