package admission

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

func newBudget() *Budget {
	return New(Limits{Ordinary: 16 * mib, Streamed: 16 * mib, Large: 64 * mib, Requests: 16 * mib, Response: 200 * mib, Slots: 2})
}

// build makes a message of some size, a piece at a time, and returns its reservation.
func build(ctx context.Context, b *Budget, size int64) (*Reservation, error) {
	ctx, c := b.ForCall(ctx)
	return c, grow(ctx, c, size, func() {})
}

func grow(ctx context.Context, c *Reservation, size int64, eachPiece func()) error {
	return c.Run(ctx, func() error {
		for left := size; left > 0; left -= mib {
			if err := c.Use(min(left, mib), min(left, mib)); err != nil {
				return err
			}
			eachPiece()
		}
		return nil
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEmpty(t *testing.T, b *Budget) {
	t.Helper()
	for _, l := range []*pool{&b.ordinary, &b.streamed, &b.large, &b.requests} {
		if l.used != 0 || len(l.active)+len(l.queue)+len(l.trackers) > 0 {
			t.Errorf("a pool is left with %+v", *l)
		}
	}
}

func TestALaneHoldsItsLimitAndOneMessage(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			b := newBudget()
			var calls sync.WaitGroup
			for i := range uint64(60) {
				calls.Go(func() {
					random := rand.New(rand.NewPCG(seed, i))
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+random.IntN(5000))*time.Millisecond)
					defer cancel()
					if i%2 == 0 {
						ctx = t.Context()
					}
					ctx, c := b.ForCall(ctx)
					err := grow(ctx, c, 1+random.Int64N(1<<(14+random.IntN(14))), func() {
						time.Sleep(time.Millisecond)
						b.mu.Lock()
						defer b.mu.Unlock()
						if b.large.used > b.Large+129*mib || b.ordinary.used > b.Ordinary+largeHeld+mib {
							t.Errorf("seed %d: the pools hold %d and %d bytes", seed, b.ordinary.used, b.large.used)
						}
					})
					if err != nil && (ctx.Err() == nil || c.Holds()) {
						t.Errorf("seed %d: %v, with the reservation %+v", seed, err, c)
					}
					time.Sleep(100 * time.Millisecond)
					c.Release()
				})
			}
			calls.Wait()
			wantEmpty(t, b)
		})
	}
}

func TestOnlyLargeResponsesWaitBehindLargeOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, began := newBudget(), time.Now()
		first, err := build(t.Context(), b, 100*mib)
		must(t, err)
		var waiting sync.WaitGroup
		for range b.Slots + b.large.queueLimit {
			waiting.Go(func() {
				if _, err := build(t.Context(), b, 100*mib); !errors.Is(err, ErrBusy) || time.Since(began) < waitTimeout {
					t.Errorf("got %v after %v", err, time.Since(began))
				}
			})
			synctest.Wait()
		}
		if _, err := build(t.Context(), b, 100*mib); !errors.Is(err, ErrBusy) {
			t.Errorf("with the queue full, got %v", err)
		}
		for _, size := range []int64{Small, largeHeld} {
			c, err := build(t.Context(), b, size)
			must(t, err)
			if c.Holds() != (size > Small) {
				t.Errorf("a response of %d bytes has the reservation %+v", size, c)
			}
			c.Release()
		}
		if waited := time.Since(began); waited > 0 {
			t.Errorf("those took %v", waited)
		}
		waiting.Wait()
		first.Release()
		wantEmpty(t, b)
	})
}

func TestTheResponseToAWriteGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		first, err := build(t.Context(), b, 100*mib)
		must(t, err)
		served := make(chan *Reservation)
		readers := b.Slots + b.large.queueLimit
		for i := range readers + 1 {
			go func() {
				ctx, c := b.ForCall(t.Context())
				if i == readers {
					c.Commit()
				}
				if err := grow(ctx, c, 100*mib, func() {}); err != nil {
					t.Error(err)
				}
				served <- c
			}()
			synctest.Wait()
		}
		first.Release()
		for i := range readers + 1 {
			c := <-served
			c.Release()
			if c.committed != (i == b.Slots) {
				t.Errorf("response %d is to a write: %v", i, c.committed)
			}
		}
	})
}

func TestOnlyAClientThatStallsOthersIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		slow, err := build(t.Context(), b, 100*mib)
		must(t, err)
		dropped := make(chan time.Time, 1)
		tracker := slow.TrackSend(func() { dropped <- time.Now() }, slow.Release)
		time.Sleep(time.Hour)
		done := make(chan time.Time, 1)
		go func() {
			for range 10 {
				time.Sleep(time.Second)
				tracker.Progress()
			}
			done <- time.Now()
		}()
		began := time.Now()
		next, err := build(t.Context(), b, 100*mib)
		must(t, err)
		if at, stopped := <-dropped, <-done; stopped.Sub(began) != 10*time.Second || at.Sub(stopped) < b.large.stall {
			t.Errorf("it was dropped after %v", at.Sub(began))
		}
		tracker.Finish()
		next.Release()
		wantEmpty(t, b)
	})
}

func TestAResponseOverTheLimitIsRefused(t *testing.T) {
	b := newBudget()
	c, err := build(t.Context(), b, b.Response)
	must(t, err)
	c.Release()
	if _, err := build(t.Context(), b, b.Response+1); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
	wantEmpty(t, b)
}
