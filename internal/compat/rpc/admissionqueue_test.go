package rpc

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestWhichCallsWaitForATurn(t *testing.T) {
	for _, c := range []struct {
		name       string
		others     int64
		valueBytes int
		want       error
	}{
		{"the last that need not queue", queueThreshold - 1, 0, nil},
		{"the first that queues", queueThreshold, 0, context.DeadlineExceeded},
		{"a large request", queueThreshold, maxWaitingBytes, nil},
		{"the last that may wait", maxQueuedCalls - 1, 0, context.DeadlineExceeded},
		{"the first that may not", maxQueuedCalls, 0, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			busy := &admissionQueue{turns: make(chan struct{})}
			busy.calls.Store(c.others)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			err := busy.enter(ctx, &pb.PutRequest{Value: make([]byte, c.valueBytes)})
			if err == nil {
				busy.leave()
			}
			if left := busy.calls.Load(); !errors.Is(err, c.want) || left != c.others {
				t.Errorf("%s: got %v and %d calls afterwards, want %v and %d", c.name, err, left, c.want, c.others)
			}
		})
	}
}

func TestCallsInProgressKeepNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue, entered := newAdmissionQueue(), make(chan error, 4*queueThreshold)
		for range cap(entered) {
			go func() { entered <- queue.enter(t.Context(), &pb.RangeRequest{}) }()
		}
		synctest.Wait()
		if len(entered) != cap(entered) {
			t.Errorf("%d of %d calls got in while none had left", len(entered), cap(entered))
		}
	})
}
