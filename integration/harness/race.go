//go:build race

package harness

// slowdown is about how much slower servers are under the race detector. make race builds both them and the tests with it.
const slowdown = 10
