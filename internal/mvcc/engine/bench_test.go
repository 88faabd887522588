package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"
)

func BenchmarkBadger(b *testing.B) {
	const keys, batch = 500_000, 250
	e, random, value := open(b, b.TempDir()), rand.New(rand.NewPCG(0, 0)), noise(0, 256)
	names := make([][]byte, 2*keys) // the odd ones are never written
	for i := range names {
		names[i] = fmt.Appendf(nil, "/registry/pods/%08d", i)
	}
	version, entries := Version(0), make([]Entry, batch)
	fill := func(order []int) {
		for i, n := range order {
			version++
			entries[i] = Entry{Key: names[2*n], Version: version, Value: value}
		}
		write(b, e, entries...)
	}
	order := random.Perm(keys)
	for part := range slices.Chunk(order, batch) {
		fill(part)
	}
	check(b, e.flushToLevelZero())
	check(b, e.db.Flatten(1))
	for absent, name := range []string{"Get", "GetAbsent"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, ok, err := e.Get(0, names[2*random.IntN(keys)+absent], Latest); ok != (absent == 0) {
					b.Fatal(ok, err)
				}
			}
		})
	}
	for _, n := range []int{10, 10_000} {
		b.Run(fmt.Sprint("Scan", n), func(b *testing.B) {
			for b.Loop() {
				first := 2 * random.IntN(keys-n)
				check(b, e.Scan(Range{0, names[first], names[first+2*n]}, Latest, everything))
			}
		})
	}
	b.Run("FlushedIdle", func(b *testing.B) {
		fill(order[:batch])
		for b.Loop() {
			_, _ = e.Flushed()
		}
	})
	b.Run("Flush", func(b *testing.B) {
		for b.Loop() {
			fill(order[:batch])
			check(b, e.Flush())
		}
	})
	b.Run(fmt.Sprint("Write", batch), func(b *testing.B) {
		for b.Loop() {
			fill(order[random.IntN(keys-batch):][:batch])
		}
	})
}

// BenchmarkPlacement is the measurement behind minFiledBytes. It stores values of each size in the
// tables and in value files. Write always stores placementBytes, and so should be run with -benchtime 1x.
func BenchmarkPlacement(b *testing.B) {
	for _, size := range []int{128, 256, 512, 1024, 2048, 4096} {
		for _, p := range []placement{{"inline", size, size + 1}, {"filed", size, size}} {
			b.Run(fmt.Sprintf("%dB/%s", size, p.name), func(b *testing.B) {
				b.Run("Write", p.write)
				b.Run("Read", p.read)
			})
		}
	}
}

const (
	// placementBytes of values fill level 0 more than once, if they are kept inline.
	placementBytes = 384 << 20
	// placementVersions is how often each key is written.
	placementVersions = 2
)

type placement struct {
	name                   string
	valueBytes, filedBytes int
}

func (p placement) keys() int { return placementBytes / placementVersions / p.valueBytes }

func podKey(n int) []byte { return fmt.Appendf(nil, "/registry/pods/%08d", n) }

// fill writes the keys in a random order, and returns once Badger has no compaction left to do.
func (p placement) fill(b *testing.B) *Badger {
	e, random, value := open(b, b.TempDir()), rand.New(rand.NewPCG(0, 0)), noise(0, p.valueBytes)
	e.writer.filedBytes = p.filedBytes
	var version Version
	var entries []Entry
	for range placementVersions {
		for part := range slices.Chunk(random.Perm(p.keys()), 250) {
			entries = entries[:0]
			for _, n := range part {
				version++
				entries = append(entries, Entry{Key: podKey(n), Version: version, Meta: value[:12], Value: value})
			}
			write(b, e, entries...)
		}
	}
	check(b, e.flushToLevelZero())
	awaitCompactions(e)
	return e
}

// write reports the processor time too, since compactions run beside the writer.
func (p placement) write(b *testing.B) {
	var values float64
	before := processorTime(b)
	for b.Loop() {
		check(b, p.fill(b).Close())
		values += float64(placementVersions * p.keys())
	}
	b.ReportMetric(float64(b.Elapsed())/values, "ns/value")
	b.ReportMetric(float64(processorTime(b)-before)/values, "cpu-ns/value")
}

func processorTime(t testing.TB) time.Duration {
	var usage syscall.Rusage
	check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (p placement) read(b *testing.B) {
	const page = 500
	e, random := p.fill(b), rand.New(rand.NewPCG(1, 0))
	load := func(b *testing.B, found Entry) bool {
		var err error
		if found.NeedsLoad() {
			found.Value, err = e.Load(found)
		}
		if len(found.Value) != p.valueBytes {
			b.Fatalf("got%s, error %v", describe(found), err)
		}
		return true
	}
	b.Run("GetAndLoad", func(b *testing.B) {
		for b.Loop() {
			found, _, err := e.Get(0, podKey(random.IntN(p.keys())), Latest)
			if err != nil {
				b.Fatal(err)
			}
			load(b, found)
		}
	})
	for _, withValues := range []bool{true, false} {
		b.Run(fmt.Sprintf("Scan%d/values=%t", page, withValues), func(b *testing.B) {
			for b.Loop() {
				first := random.IntN(p.keys() - page)
				check(b, e.Scan(Range{0, podKey(first), podKey(first + page)}, Latest, func(found Entry) bool { return !withValues || load(b, found) }))
			}
		})
	}
}
