package sequencer

import (
	"math"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// readyQueue holds the tasks that have all they need to be decided, in the order
// in which the serial step will take them.
type readyQueue struct {
	tasks []*task
	// bytes is the memory of the keys that were fetched for those tasks.
	bytes int64
	// wake posts the serial step, unless it is posted already.
	wake func()
}

func (q *readyQueue) push(t *task) {
	q.tasks = append(q.tasks, t)
	q.bytes += t.memory()
	q.wake()
}

// pushRefused queues a task to be refused with err, and drops what it had
// fetched. A refusal goes through the log like any other outcome.
func (q *readyQueue) pushRefused(t *task, err error) {
	t.fetched = fetched{refusal: err}
	q.push(t)
}

func (q *readyQueue) pop() *task {
	t := popFront(&q.tasks)
	q.bytes -= t.memory()
	return t
}

// oldestRead returns the lowest revision at which a queued task has read keys,
// or the highest possible revision if none has.
func (q *readyQueue) oldestRead() mvcc.Revision {
	oldest := mvcc.Revision(math.MaxInt64)
	for _, t := range q.tasks {
		if t.keys != nil {
			oldest = min(oldest, t.readAt)
		}
	}
	return oldest
}

// popFront removes a list's first task. It clears the slot, so that the list's array does not keep the task alive.
func popFront(tasks *[]*task) *task {
	first := (*tasks)[0]
	(*tasks)[0] = nil
	*tasks = (*tasks)[1:]
	return first
}
