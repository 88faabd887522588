package request_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
)

var defaultTimeout = request.DefaultTimeout(requesttest.ElectionTimeout)

func never() bool { return false }

func TestARequestWaitsUntilItsDeadlineWithinLimits(t *testing.T) {
	for name, test := range map[string]struct {
		deadline, wait time.Duration
		err            error
	}{
		"no deadline":        {0, 7 * time.Second, request.ErrTimeout},
		"a short deadline":   {time.Second, time.Second, context.DeadlineExceeded},
		"a long deadline":    {30 * time.Second, 30 * time.Second, context.DeadlineExceeded},
		"a distant deadline": {time.Hour, request.LongestWait, request.ErrTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
				ctx, began := t.Context(), time.Now()
				if test.deadline != 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, test.deadline)
					defer cancel()
				}
				m.LoseQuorum()
				write := requesttest.Start(func() error { return m.Writer.WriteAsServer(ctx, put("k")) })
				submitted, _ := m.Writes()
				expect.Equal(t, "the time that the forwarder is given", submitted[0].Deadline.Sub(began), test.wait)

				expect.Error(t, m.Waiter.Until(ctx, never), test.err)
				expect.Equal(t, "the time that Until waited", time.Since(began).Truncate(time.Second), test.wait)
				expect.Equal(t, "the write has ended too", write.EndsWithin(time.Second), true)
			})
		})
	}
}

func TestEveryWaitEndsWithItsContextOrWithTheMember(t *testing.T) {
	waits := map[string]func(context.Context, *requesttest.Member) error{
		"Wait":    func(ctx context.Context, m *requesttest.Member) error { return m.Waiter.Wait(ctx, nil) },
		"Until":   func(ctx context.Context, m *requesttest.Member) error { return m.Waiter.Until(ctx, never) },
		"RunStep": func(ctx context.Context, m *requesttest.Member) error { return m.Waiter.RunStep(ctx, func() {}) },
		"Write":   func(ctx context.Context, m *requesttest.Member) error { return write(ctx, m, put("k")) },
		"Linearizable": func(ctx context.Context, m *requesttest.Member) error {
			_, err := m.Views.Linearizable(ctx)
			return err
		},
	}
	for name, wait := range waits {
		for _, want := range []error{context.Canceled, request.ErrStopped} {
			t.Run(name+"/"+want.Error(), func(t *testing.T) {
				requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					m.Loop.Stop()
					call := requesttest.Start(func() error { return wait(ctx, m) })
					expect.Equal(t, "ended by itself", call.EndsWithin(time.Second), false)
					if errors.Is(want, request.ErrStopped) {
						m.Stop()
					} else {
						cancel()
					}
					expect.Equal(t, "ended at once", call.EndsWithin(time.Millisecond), true)
					expect.Error(t, call.Wait(), want)
				})
			})
		}
	}
}

func TestRunStepTimesOutOnAStuckLoopAndWaitDoesNot(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		ran := false
		expect.Error(t, m.Waiter.RunStep(t.Context(), func() { ran = true }), nil)
		expect.Equal(t, "the step ran", ran, true)

		m.Loop.Stop()
		began := time.Now()
		expect.Error(t, m.Waiter.RunStep(t.Context(), func() {}), request.ErrTimeout)
		expect.Equal(t, "the time that it waited", time.Since(began), defaultTimeout)

		done := make(chan struct{})
		time.AfterFunc(time.Hour, func() { close(done) })
		expect.Error(t, m.Waiter.Wait(t.Context(), done), nil)
	})
}

func TestRetryPausesAndReturnsOnlyTheFinalResult(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		results, began := []error{io.EOF, nil, io.ErrClosedPipe}, time.Now()
		expect.Error(t, m.Waiter.Retry(t.Context(), func() (bool, error) {
			err := results[0]
			results = results[1:]
			return len(results) == 0, err
		}), io.ErrClosedPipe)
		expect.Equal(t, "the time for three attempts", time.Since(began), 2*request.RetryPause)
	})
}
