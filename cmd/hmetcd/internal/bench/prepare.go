package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

const (
	// preparers is how many requests are in flight while a workload is prepared.
	preparers = 16
	// preloadBytes keeps a Txn within etcd's default limit on a request.
	preloadBytes = 1 << 20
)

// inParallel divides total items into stretches, and calls step with the index of the first item of
// each, several at a time.
func (r *run) inParallel(ctx context.Context, stage string, total, stretch int, step func(first int) error) error {
	group, going := errgroup.WithContext(ctx)
	group.SetLimit(preparers)
	for first := 0; first < total && going.Err() == nil; first += stretch {
		group.Go(func() error { return step(first) })
		r.progress(stage, min(first+stretch, total), total)
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// preload writes all of the workload's keys.
func preload(ctx context.Context, r *run) error {
	batch := max(min(txnPuts, preloadBytes/r.ValueBytes), 1)
	r.preloadedAt = make([]int64, r.Keys)
	return r.inParallel(ctx, "loading keys", r.Keys, batch, func(first int) error {
		c := r.newClient(first / batch)
		var puts []clientv3.Op
		for n := first; n < min(first+batch, r.Keys); n++ {
			puts = append(puts, clientv3.OpPut(r.key(n), c.valueFor(n)))
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		response, err := c.kv.Txn(ctx).Then(puts...).Commit()
		if err != nil {
			return err
		}
		for i := range puts {
			r.preloadedAt[first+i] = response.Header.Revision
		}
		return nil
	})
}

// watch starts a watch on a prefix and returns once it exists. Its events are counted in the
// background until the run ends.
func (r *run) watch(ctx context.Context, connection int, prefix string, options ...clientv3.OpOption) error {
	responses := r.connection(connection).Watch(ctx, prefix, append(options, clientv3.WithPrefix(), clientv3.WithCreatedNotify())...)
	if created, open := <-responses; !open || created.Err() != nil {
		return cmp.Or(created.Err(), errWatchEnded)
	}
	r.inBackground(ctx, func(context.Context) error {
		for response := range responses {
			if err := response.Err(); err != nil {
				return err
			}
			r.events.Add(int64(len(response.Events)))
		}
		return errWatchEnded
	})
	return nil
}

var errWatchEnded = errors.New("a watch has ended")

func watchUpdates(ctx context.Context, r *run) error {
	return r.watch(ctx, 0, r.keyPrefix(), clientv3.WithPrevKV())
}

func preloadAndWatch(ctx context.Context, r *run) error {
	if err := preload(ctx, r); err != nil {
		return err
	}
	return watchUpdates(ctx, r)
}

func (r *run) watchedPrefix(n int) string { return fmt.Sprint(r.prefix, "watched/", n, "/") }

func watchPrefixes(ctx context.Context, r *run) error {
	return r.inParallel(ctx, "starting watchers", watchers, 1, func(n int) error { return r.watch(ctx, n, r.watchedPrefix(n)) })
}

// replayHistory preloads the keys, and then has a watcher replay those writes over and over in the
// background.
func replayHistory(ctx context.Context, r *run) error {
	before, err := r.connection(0).Get(ctx, r.prefix)
	if err == nil {
		err = preload(ctx, r)
	}
	if err == nil {
		r.inBackground(ctx, func(ctx context.Context) (err error) {
			for err == nil {
				err = r.replay(ctx, before.Header.Revision+1)
			}
			return err
		})
	}
	return err
}

func (r *run) replay(ctx context.Context, from int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	events := 0
	for response := range r.connection(0).Watch(ctx, r.keyPrefix(), clientv3.WithPrefix(), clientv3.WithRev(from)) {
		r.events.Add(int64(len(response.Events)))
		events += len(response.Events)
		if response.Err() != nil || events >= r.Keys {
			return response.Err()
		}
	}
	return errWatchEnded
}
