package requesttest

import (
	"testing/synctest"
	"time"
)

// Call is a function that runs beside a test, in the test's synctest bubble.
type Call struct {
	done chan struct{}
	err  error // set before done is closed
}

// Start runs call on a goroutine, and returns once it has ended or is blocked.
func Start(call func() error) *Call {
	c := &Call{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = call()
	}()
	synctest.Wait()
	return c
}

// EndsWithin lets up to d pass on the bubble's clock, and reports whether the call has ended.
func (c *Call) EndsWithin(d time.Duration) bool {
	select {
	case <-c.done:
		return true
	case <-time.After(d):
		return false
	}
}

// Wait returns the call's error once it has ended.
func (c *Call) Wait() error {
	<-c.done
	return c.err
}
