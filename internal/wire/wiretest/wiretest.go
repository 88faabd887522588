// Package wiretest fuzzes decoders. Only tests import it.
package wiretest

import (
	"runtime/metrics"
	"testing"
)

// A decoder may allocate baseBytes, plus bytesPerByte for each byte of its input.
const (
	baseBytes    = 16 << 20
	bytesPerByte = 1024
)

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// Fuzz fails if decode refuses one of the seeds, or if any bytes make it panic or allocate out of proportion.
func Fuzz(f *testing.F, decode func(data []byte) error, seeds ...[]byte) {
	for i, seed := range seeds {
		if err := decode(seed); err != nil {
			f.Fatalf("seed %d: %v", i, err)
		}
		f.Add(seed)
		f.Add(seed[:len(seed)/2])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		before := allocated()
		_ = decode(data) // most are refused
		if used := allocated() - before; used > baseBytes+bytesPerByte*uint64(len(data)) {
			t.Errorf("decoding %d bytes allocated %d", len(data), used)
		}
	})
}
