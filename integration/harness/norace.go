//go:build !race

package harness

const slowdown = 1
