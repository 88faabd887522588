package journal

import (
	"math/rand/v2"
	"testing"

	"github.com/hmetcd/hmetcd/internal/wire/wiretest"
)

func FuzzEntry(f *testing.F) {
	r := rand.New(rand.NewPCG(1, 0))
	var seeds [][]byte
	for range 20 {
		seeds = append(seeds, encodeRecords(randomRecords(r, 4, 8)))
	}
	wiretest.Fuzz(f, func(data []byte) error {
		_, err := appendRecords(nil, data)
		return err
	}, seeds...)
}

func FuzzContents(f *testing.F) {
	content := applyAll(foundedContents(), randomRecords(rand.New(rand.NewPCG(1, 0)), 40, 8))
	wiretest.Fuzz(f, func(data []byte) error { return new(newContents(nil)).decode(data) }, content.encode()...)
}
