package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// scope is what a test is to the harness: it owns processes and directories, and ends at a
// fatal error. One goroutine uses it at a time.
type scope struct {
	ctx      context.Context
	cleanups []func()
	failed   bool
}

// within runs work in a new scope, cleans up after it, and reports whether it succeeded.
func within(ctx context.Context, work func(harness.T)) bool {
	s := &scope{ctx: ctx}
	untilExit(func() { work(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		untilExit(cleanup)
	}
	return !s.failed
}

// untilExit gives f a goroutine for Fatalf to end.
func untilExit(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (s *scope) Cleanup(f func())         { s.cleanups = append(s.cleanups, f) }
func (s *scope) Context() context.Context { return s.ctx }
func (s *scope) Failed() bool             { return s.failed }
func (s *scope) Helper()                  {}

func (s *scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *scope) Errorf(format string, args ...any) {
	s.Logf(format, args...)
	s.failed = true
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "hmetcd-bench-")
	harness.Check(s, "making a data directory", err)
	s.Cleanup(func() { harness.Check(s, "removing a data directory", os.RemoveAll(dir)) })
	return dir
}
