// Package loop is how protocol logic gets its clock and its concurrency.
//
// A node's protocol state belongs to one Loop and changes only in steps, short
// functions that the loop runs one at a time and that never block. Anything
// that waits for a disk or takes long is a job. Real runs steps on a goroutine;
// package simloop runs the steps and jobs of many nodes in an order that a seed fixes.
package loop

import "time"

// Grain is the spacing of a grid of times. A pause that is a multiple of Grain may end on that grid,
// up to half a Grain early or late. Waking up is most of what an idle node costs, so periodic steps
// choose such pauses and all wake together.
const Grain = 20 * time.Millisecond

// Loop runs steps one at a time. Once it has stopped, it drops them.
type Loop interface {
	// Now is for durations and deadlines. It is monotonic, and means nothing
	// to another process. Any goroutine may ask.
	Now() time.Time
	// Wall is the date by this machine's clock, for times that are stored or sent.
	// It can be set forward or back at any moment. Any goroutine may ask.
	Wall() time.Time
	// Post queues a step after those that are already queued. So a step that posts a flush has it
	// cover everything that has arrived so far. Any goroutine may post.
	Post(step func())
	// After posts a step once d has passed. It cannot be cancelled: the step
	// checks whether it is still wanted.
	After(d time.Duration, step func())
	// Go runs job off the loop and then posts done. Jobs run in any order and
	// at the same time, so a job must not touch what steps change, and must
	// not wait for a step.
	Go(job, done func())
}

// Every runs step on l with a pause of d before each run, until l stops.
func Every(l Loop, d time.Duration, step func()) {
	var again func()
	again = func() {
		step()
		l.After(d, again)
	}
	l.After(d, again)
}

// Coalesce returns a function that posts step unless it is queued already.
// Only steps may call that function.
func Coalesce(l Loop, step func()) func() {
	queued := false
	run := func() {
		queued = false
		step()
	}
	return func() {
		if !queued {
			queued = true
			l.Post(run)
		}
	}
}
