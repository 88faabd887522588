package service

import (
	"context"
	"syscall"
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/pause"
)

func TestWhatFailsAHealthCheck(t *testing.T) {
	failReads := func(err error) func(*requesttest.Member) {
		return func(m *requesttest.Member) { m.ReadFault = func() error { return err } }
	}
	for name, test := range map[string]struct {
		fault                      func(*requesttest.Member)
		paused                     bool
		serializable, linearizable error
	}{
		"nothing":          {},
		"no quorum":        {fault: (*requesttest.Member).LoseQuorum, linearizable: request.ErrTimeout},
		"a pause":          {paused: true, linearizable: pause.ErrPaused},
		"a stuck loop":     {fault: func(m *requesttest.Member) { m.Loop.Stop() }, serializable: request.ErrTimeout, linearizable: request.ErrTimeout},
		"no local replica": {fault: failReads(multiregion.ErrUnavailable)},
		"a broken store":   {fault: failReads(syscall.EIO), serializable: syscall.EIO, linearizable: syscall.EIO},
	} {
		t.Run(name, func(t *testing.T) {
			requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
				serving := context.Background
				if test.paused {
					serving = paused
				}
				if test.fault != nil {
					test.fault(m)
				}
				health := NewHealth(NewCluster(m.Path, headersOf(m), 0, serving), m.Waiter, m.KeysOf)
				expect.Error(t, health.Read(t.Context(), true), test.serializable)
				expect.Error(t, health.Read(t.Context(), false), test.linearizable)
			})
		})
	}
}
