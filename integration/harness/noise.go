package harness

import (
	"crypto/sha256"
	"math/rand/v2"
)

// Noise returns bytes that follow from a seed, and that no server can compress.
func Noise(seed string, size int) []byte {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(seed))).Read(value) // It never fails.
	return value
}
