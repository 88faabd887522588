package main

import (
	"context"
	"log/slog"
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// This file is the whole memory policy of the process. No other code in the
// module changes the garbage collector's settings, so a program that embeds a
// cluster keeps its own. Package admission only reads the limit that is in force.
//
//	A member, a store, local  limitMemory and paceCollector
//	bench                     paceCollector
//	snapshot restore          collectOften

const (
	// The heap may grow between collections by what is allocated in garbageTime, up to maxExtraGarbage,
	// even if less than that is live. A large heap may grow by a quarter, but at least by ampleGarbage.
	garbageTime     = time.Second
	maxExtraGarbage = 128 << 20
	ampleGarbage    = 192 << 20
	// paceInterval is how often the collector's setting is worked out anew.
	paceInterval = 200 * time.Millisecond
	// restoreGCPercent lets the heap grow by a third between collections.
	restoreGCPercent = 33
)

// limitMemory sets Go's memory limit from that of the process's cgroup, unless
// GOMEMLIMIT is set. Go would otherwise let the heap double past the cgroup's
// limit. It must run before a member starts, since the member divides the limit
// among its memory pools then.
func limitMemory(log *slog.Logger) {
	if limit, err := memlimit.Set(); err != nil {
		log.Debug("found no memory limit", "error", err)
	} else if limit != math.MaxInt64 {
		log.Info("keeping to a memory limit", "bytes", limit)
	}
}

// paceCollector adjusts the garbage collector to the load, until stop is called.
//
// The collector runs when the heap has doubled. For a small heap under load that is
// many times a second, and Go has no setting for a minimum heap size. A large heap here
// is mostly the bytes of logs, which are cheap to collect, so it need not double. An idle
// process keeps Go's own behaviour, and so does one whose operator tunes the collector.
func paceCollector() (stop func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
		var allocated uint64
		for set, ticks := 100, time.Tick(paceInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			metrics.Read(samples)
			percent := gcPercent(samples[0].Value.Uint64(), (samples[1].Value.Uint64()-allocated)*uint64(garbageTime/paceInterval))
			allocated = samples[1].Value.Uint64()
			// Each change stops the world for a moment, so a small one is not made.
			if max(percent, set) > min(percent, set)*9/8 {
				debug.SetGCPercent(percent)
				set = percent
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// gcPercent is given the live heap, and what is being allocated in each garbageTime.
func gcPercent(live, allocating uint64) int {
	// Go never collects a heap of under 4 MiB, and scales that by the percentage too.
	live = max(live, 4<<20)
	garbage := max(min(allocating, maxExtraGarbage), min(live, ampleGarbage), live/4)
	return int(100 * garbage / live)
}

// collectOften keeps the heap near its live size for the rest of the process.
//
// A restore turns the whole store into garbage as it goes, which would otherwise
// double the 250 MiB that Badger's compactions can hold. That memory has no
// pointers, so collecting is cheap. If GOGC is lower or off, it stays.
func collectOften() {
	if chosen := debug.SetGCPercent(restoreGCPercent); chosen < restoreGCPercent {
		debug.SetGCPercent(chosen)
	}
}
