// Package harness runs clusters of real server processes, HMETCD's or etcd's, on loopback.
// It knows a server only as an operator does: by its flags, commands, ports, signals and log.
package harness

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"
)

// Timeout bounds every wait. It is long because only a failing test should ever reach it.
const Timeout = slowdown * 90 * time.Second

const pollInterval = 20 * time.Millisecond

// T is the part of testing.T that the harness needs, so that a command can use the harness too.
type T interface {
	Cleanup(func())
	Context() context.Context
	Errorf(format string, args ...any)
	Failed() bool
	Fatalf(format string, args ...any)
	Helper()
	Logf(format string, args ...any)
	TempDir() string
}

// Main is the TestMain of every package that uses the harness.
func Main(m *testing.M) {
	flag.Parse()
	// The go command cannot see that these tests depend on the server's source. It caches a
	// result only along with the test's log of inputs, so withholding the log keeps it uncached.
	if err := flag.Set("test.testlogfile", ""); err != nil {
		fmt.Fprintln(os.Stderr, "turning off the test cache:", err)
		os.Exit(1)
	}
	defer RemoveBuild()
	m.Run()
}

// Context returns a context that ends after Timeout, or with the test.
func Context(t T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	t.Cleanup(cancel)
	return ctx
}

// Check ends the test if err is not nil.
func Check(t T, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}

// Eventually polls until condition returns nil, and ends the test with its last error otherwise.
func Eventually(t T, what string, condition func() error) {
	t.Helper()
	poll(t, what, pollInterval, condition)
}

func poll(t T, what string, interval time.Duration, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) || t.Context().Err() != nil {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(interval)
	}
}
