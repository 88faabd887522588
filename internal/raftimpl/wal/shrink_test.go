package wal

import (
	"math/rand/v2"
	"testing"

	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/sim/simdisk"
)

func TestShrinkLeavesOneSegmentAndAllTheLogs(t *testing.T) {
	const segmentBytes = 64 << 10
	dir := simdisk.New()
	s := open(t, dir, segmentBytes, model{})
	s.put(appendOne(1, 1, []byte("idle")))
	for i := range raftimpl.Index(200) {
		busy := appendOne(2, i+1, make([]byte, 4<<10))
		// The cut comes in bursts, which leave spares.
		busy.Cut.Index = i / 99 * 99
		s.put(append(s.want.copies(s.LogsToRewrite()), busy)...)
	}
	files := func() []string {
		names, err := dir.List()
		check(t, err)
		return names
	}
	if len(files()) < 4 {
		t.Fatalf("there is nothing to shrink: %v", files())
	}

	check(t, s.Shrink(16<<10))
	for ids := s.LogsToRewrite(); len(ids) > 0; ids = s.LogsToRewrite() {
		s.put(s.want.copies(ids)...)
	}
	if len(files()) != 2 || s.segments.fileBytes > segmentBytes/2 {
		t.Errorf("left %v, the last of %d bytes", files(), s.segments.fileBytes)
	}
	dir.Crash(rand.New(rand.NewPCG(1, 1)))
	open(t, dir, segmentBytes, s.want)
}
