package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

const roomPoll = 100 * time.Millisecond

// health says whether the engine may write. A lack of room passes. A failure is
// final, since Badger's memory and its files may no longer agree.
type health struct {
	dir      string
	closing  context.Context
	patience atomic.Pointer[context.Context]
	failed   context.Context
	cancel   context.CancelCauseFunc
	// damage is the first that the engine has found by itself. It stops collections, and no writes.
	damage atomic.Pointer[error]
}

func newHealth(closing context.Context, dir string) *health {
	h := &health{dir: dir, closing: closing}
	h.failed, h.cancel = context.WithCancelCause(context.Background())
	return h
}

// fail keeps the first cause.
func (h *health) fail(cause error) {
	h.cancel(fmt.Errorf("the store in %s failed: %w; %w", h.dir, cause, ErrFailed))
}

func (h *health) failure() error { return context.Cause(h.failed) }

// noteDamage keeps err if it is the first ErrDamaged.
func (h *health) noteDamage(err error) {
	if errors.Is(err, ErrDamaged) {
		h.damage.CompareAndSwap(nil, &err)
	}
}

// Damage implements Engine.
func (b *Badger) Damage() error {
	if first := b.health.damage.Load(); first != nil {
		return *first
	}
	return nil
}

// halt fails, and never returns to the goroutine of Badger's that called it.
func (h *health) halt(cause error) {
	h.fail(cause)
	select {}
}

// await makes a call of Badger's that a halt could keep from returning. After a
// failure the call may go on, and so keeps whatever it was given.
func (h *health) await(call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-h.failed.Done():
		return h.failure()
	}
}

func (h *health) awaitRoom() error {
	for h.failure() == nil {
		err := checkRoom(h.dir)
		patience := h.patience.Load()
		if err == nil || patience == nil {
			return err
		}
		select {
		case <-(*patience).Done():
			return err
		case <-h.closing.Done():
			return ErrClosed
		case <-time.After(roomPoll):
		}
	}
	return h.failure()
}

// WaitForRoom has writes, flushes and compactions wait while the disk has less
// than MinRoom, until ctx ends. Otherwise they fail with ErrNoRoom.
func (b *Badger) WaitForRoom(ctx context.Context) { b.health.patience.Store(&ctx) }

// AwaitFailure returns the error after which the engine writes nothing more, or
// nil once ctx ends. A compaction can fail while no call is under way.
func (b *Badger) AwaitFailure(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-b.health.failed.Done():
	}
	return b.health.failure()
}
