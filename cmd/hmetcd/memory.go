package main

import (
	"log/slog"
	"math"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// This file is the whole memory policy of the process. No other code in the
// module changes the garbage collector's settings, so a program that embeds a
// cluster keeps its own. Package admission only reads the limit that is in force.
//
//	A member, a store, local  limitMemory and ballast
//	bench                     ballast
//	snapshot restore          collectOften

const (
	ballastBytes = 64 << 20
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

// ballast returns an allocation that, for as long as the caller keeps it alive,
// makes the collector wait for at least that much garbage.
//
// The collector runs when the heap has doubled, which for a small heap under
// load is many times a second, and Go has no setting for a minimum heap size.
// The ballast is never touched and holds no pointers, so it is neither resident
// nor scanned. An operator who tunes the collector gets no ballast.
func ballast() []byte {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	return make([]byte, ballastBytes)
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
