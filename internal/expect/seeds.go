package expect

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"
)

// EachSeed runs a test for a few seeds, or for HMETCD_SEEDS of them from HMETCD_SEED on.
func EachSeed(t *testing.T, count uint64, test func(t *testing.T, seed uint64)) {
	number := func(name string, usual uint64) uint64 {
		n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), fmt.Sprint(usual)), 10, 64)
		Error(t, err, nil)
		return n
	}
	if os.Getenv("HMETCD_SEED") != "" {
		count = 1
	}
	first := number("HMETCD_SEED", 1)
	for i := range number("HMETCD_SEEDS", count) {
		if !t.Run(fmt.Sprint("seed ", first+i), func(t *testing.T) { test(t, first+i) }) {
			t.Fatalf("replay in this package's directory with: HMETCD_SEED=%d go test -run '%s$'", first+i, t.Name())
		}
	}
}
