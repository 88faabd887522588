package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const firstWrite = 2

// event is a change of a key, whose version is zero if it was deleted.
type event struct {
	Key string
	version
}

// change is the events of one revision.
type change struct {
	Events []event
	Seen   time.Time
}

// watcher follows every key through one member. Its history is for others only once it has stopped.
type watcher struct {
	history []change // from firstWrite on
	through atomic.Int64
}

// run also hangs up now and then, and resumes.
func (w *watcher) run(ctx context.Context, c *clientv3.Client, r *rand.Rand) error {
	w.through.Store(firstWrite - 1)
	for ctx.Err() == nil {
		spell, cancel := context.WithTimeout(ctx, time.Duration(1+r.IntN(8000))*time.Millisecond)
		responses := c.Watch(spell, "", clientv3.WithPrefix(), clientv3.WithRev(w.through.Load()+1))
		go func() {
			for pause(spell, 100*time.Millisecond) {
				_ = c.RequestProgress(spell)
			}
		}()
		for response := range responses {
			if err := w.take(response); err != nil {
				cancel()
				return err
			}
		}
		cancel()
		pause(ctx, time.Duration(r.IntN(500))*time.Millisecond)
	}
	return nil
}

// take requires each revision to follow the last, and to be whole within one response.
func (w *watcher) take(response clientv3.WatchResponse) error {
	through := w.through.Load()
	switch {
	case response.CompactRevision != 0:
		return fmt.Errorf("a watch from %d was cancelled by a compaction at %d", through+1, response.CompactRevision)
	case response.IsProgressNotify() && response.Header.Revision > through:
		return fmt.Errorf("progress to %d overtook the events after %d", response.Header.Revision, through)
	}
	for i, e := range response.Events {
		if rev := e.Kv.ModRevision; rev == through+1 {
			through, w.history = rev, append(w.history, change{Seen: time.Now()})
		} else if rev != through || i == 0 {
			return fmt.Errorf("an event at %d came after revision %d", rev, through)
		}
		last := &w.history[len(w.history)-1]
		if last.Events = append(last.Events, event{Key: string(e.Kv.Key)}); e.Type == mvccpb.Event_PUT {
			last.Events[len(last.Events)-1].version = versionOf(e.Kv)
		}
	}
	w.through.Store(through)
	return nil
}
