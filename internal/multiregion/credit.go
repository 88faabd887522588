package multiregion

import "time"

// Credit is how many more bytes some stage of the write path can take. Writes spend it,
// and it comes back as the stage works them off.
type Credit struct {
	// Limit is what the stage has when it is idle. Left is negative if it is overdrawn.
	Limit, Left int64
	// Renewed is when some last came back, by Loop.Now.
	Renewed time.Time
}
