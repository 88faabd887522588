package admission

import (
	"math"
	"runtime"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// assumedMemory sizes the pools of a process that has no memory limit. It may share its machine, so
// a flood must not take all the memory that is there.
const assumedMemory = 2 << 30

// Limits is the shares into which a member's memory is divided. docs/limits.md describes each.
type Limits struct {
	// These are the sizes of the memory pools, in bytes. A message that finds its pool full waits.
	Ordinary, Streamed, Large, Requests int64
	// Slots is how many large responses are built at once.
	Slots int

	// Clients are refused beyond these. Response bounds the bytes of one response, and Watchers
	// those of all watchers together.
	Response, Watchers   int64
	Connections, Streams int64
}

// ProcessLimits divides Go's memory limit, or the machine's memory if there is no limit. It only
// reads the limit, which the program's main package may have set.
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

// divide takes the pools' sizes from forPools, and the limits that refuse clients from whole. It
// counts each as at least 512 MiB, because Go's limit is soft and some operators set it far below
// what they can spare.
func divide(forPools, whole int64) Limits {
	forPools = max(forPools, 512<<20)
	whole = max(whole, 512<<20)
	return Limits{
		Ordinary: forPools / 32, Streamed: forPools / 16, Large: forPools / 8, Requests: forPools / 16,
		Slots: runtime.GOMAXPROCS(0),
		// A response exists twice while it is encoded.
		Response: whole / 4, Watchers: whole / 8,
		Connections: whole / (128 << 10), Streams: whole / (128 << 10),
	}
}
