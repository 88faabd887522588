package main

import (
	"context"
	"time"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// repeater does something at an interval, on a goroutine of its own, until it fails or is stopped.
type repeater struct {
	t      harness.T
	doing  string
	cancel context.CancelFunc
	done   chan struct{}
	// err may be read once done is closed.
	err error
}

// repeat first calls work after one interval. The repeater ends with t at the latest.
func repeat(t harness.T, doing string, interval time.Duration, work func() error) *repeater {
	ctx, cancel := context.WithCancel(t.Context())
	r := &repeater{t: t, doing: doing, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for r.err == nil {
			select {
			case <-ticker.C:
				r.err = work()
			case <-ctx.Done():
				return
			}
		}
	}()
	t.Cleanup(cancel)
	return r
}

// failure returns the error that has ended the repeater, if there is one yet. Any goroutine may call it.
func (r *repeater) failure() error {
	select {
	case <-r.done:
		return r.err
	default:
		return nil
	}
}

// stop waits for a call of work that is under way, and ends the run if any call has failed.
func (r *repeater) stop() {
	r.cancel()
	<-r.done
	harness.Check(r.t, r.doing, r.err)
}
