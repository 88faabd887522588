package request_test

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
)

// Some request is in flight at every moment, so waiting for the count to reach zero would never end.
func TestDrainWaitsForEarlierRequestsAndEndsUnderConstantLoad(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		slow, latest := m.InFlight.Begin(), m.InFlight.Begin()
		endsUnderLoad := func(call *requesttest.Call) bool {
			for range 10 {
				next := m.InFlight.Begin()
				latest.End()
				latest = next
				if call.EndsWithin(2 * request.RetryPause) {
					return true
				}
			}
			return false
		}
		drain := requesttest.Start(func() error { return m.InFlight.Drain(t.Context(), m.Waiter) })
		expect.Equal(t, "ended before the slow request", endsUnderLoad(drain), false)
		slow.End()
		expect.Equal(t, "ended after the slow request", endsUnderLoad(drain), true)
		expect.Error(t, drain.Wait(), nil)
		expect.Equal(t, "IsZero under load", m.InFlight.IsZero(), false)
		latest.End()
		expect.Equal(t, "IsZero at the end", m.InFlight.IsZero(), true)
	})
}

func TestDrainWaitsForARequestThatBeganDuringAFailedDrain(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		first := m.InFlight.Begin()
		expect.Error(t, m.InFlight.Drain(t.Context(), m.Waiter), request.ErrTimeout)
		second := m.InFlight.Begin()
		first.End()
		expect.Equal(t, "IsZero", m.InFlight.IsZero(), false)
		expect.Error(t, m.InFlight.Drain(t.Context(), m.Waiter), request.ErrTimeout)
		second.End()
		expect.Error(t, m.InFlight.Drain(t.Context(), m.Waiter), nil)
	})
}
