package admission

import (
	"math"
	"runtime"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// assumedMemory sizes the lanes of a process that has no memory limit. It may
// share its machine, so a flood must not take whatever is there.
const assumedMemory = 2 << 30

// Limits is a process's memory, divided. docs/limits.md describes each share.
type Limits struct {
	// These are the lanes' bytes. Whoever finds a lane full waits.
	Ordinary, Streamed, Large, Requests int64
	// Seats is how many large responses are built at once.
	Slots int

	// Beyond these, clients are refused. Response and Watchers are bytes.
	Response, Watchers   int64
	Connections, Streams int64
}

// ProcessLimits divides Go's memory limit, or the machine's memory if there is none.
func ProcessLimits() Limits {
	sample := []metrics.Sample{{Name: "/gc/gomemlimit:bytes"}}
	metrics.Read(sample)
	if limit := int64(sample[0].Value.Uint64()); limit != math.MaxInt64 {
		return divide(limit, limit)
	}
	machine, err := memlimit.FromSystem()
	if err != nil {
		machine = assumedMemory
	}
	return divide(min(int64(machine), assumedMemory), int64(machine))
}

// divide has safe points, because Go's limit is soft and some set it far below what they can spare.
func divide(forPools, whole int64) Limits {
	forPools, whole = max(forPools, 512<<20), max(whole, 512<<20)
	return Limits{
		Ordinary: forPools / 32, Streamed: forPools / 16, Large: forPools / 8, Requests: forPools / 16,
		Slots: runtime.GOMAXPROCS(0),
		// A response exists twice while it is encoded.
		Response: whole / 4, Watchers: whole / 8,
		Connections: whole / (128 << 10), Streams: whole / (128 << 10),
	}
}
