package watch

import "github.com/hmetcd/hmetcd/mvcc"

const (
	// maxQueueBytes is exceeded by one revision at most.
	maxQueueBytes = 4 << 20
	// What an event takes beside its keys and values, and what a watcher's reference to it takes.
	eventOverhead     = 512
	referenceOverhead = 48
)

// delivery is a watcher's events of one revision. With none, it is the notice
// that the subscription ended just before that revision.
type delivery struct {
	sub      *subscription
	revision mvcc.Revision
	events   []*event
}

// queue is what waits for one stream's goroutine.
type queue struct {
	ready      chan struct{}
	deliveries []delivery
	bytes      int64
	// charged is the last event paid for, which the stream's watchers share.
	charged *event
}

func (q *queue) full() bool { return q.bytes >= maxQueueBytes }

// charge accounts for one watcher's reference to e. Size includes the previous
// value, which a faster stream may attach to e while it waits here.
func (q *queue) charge(e *event, size int64) {
	q.bytes += referenceOverhead
	if q.charged != e {
		q.charged = e
		q.bytes += size + eventOverhead
	}
}

func (q *queue) push(d delivery) {
	q.deliveries = append(q.deliveries, d)
	if len(q.deliveries) == 1 {
		select {
		case q.ready <- struct{}{}:
		default:
		}
	}
}

func (q *queue) take() []delivery {
	deliveries := q.deliveries
	q.deliveries, q.bytes, q.charged = nil, 0, nil
	return deliveries
}
