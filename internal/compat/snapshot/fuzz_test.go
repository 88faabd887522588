package snapshot

import (
	"math/rand/v2"
	"testing"
)

// A whole file is too large to mutate well, so the fuzzer chooses a patch to a sound one.
func FuzzFile(f *testing.F) {
	f.Add(uint32(2*pageBytes+8), []byte{0xff, 0xff})
	f.Add(uint32(0), []byte{})
	var whole []byte
	f.Fuzz(func(t *testing.T, at uint32, patch []byte) {
		if whole == nil {
			whole = encode(t, randomCut(rand.New(rand.NewPCG(1, 0)), 40))
		}
		file := append([]byte(nil), whole...)
		copy(file[int(at)%len(file):], patch)
		if _, err := load(t, store(t, file), ChecksumIgnored, 0); err != nil && len(patch) == 0 {
			t.Errorf("a sound file was refused: %v", err)
		}
	})
}
