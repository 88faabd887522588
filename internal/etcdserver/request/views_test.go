package request_test

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
)

func TestOnlyALinearizableViewCatchesUp(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Lag()
		m.Put("k", "v")
		stale, err := m.Views.For(t.Context(), true)
		expect.Error(t, err, nil)
		expect.Equal(t, "the serializable revision", stale.Revision, 1)
		current, err := m.Views.For(t.Context(), false)
		expect.Error(t, err, nil)
		expect.Equal(t, "the linearizable revision", current.Revision, 2)
	})
}

func TestWithoutAQuorumThereIsNoLinearizableView(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.LoseQuorum()
		view, err := m.Views.Linearizable(t.Context())
		expect.Error(t, err, request.ErrTimeout)
		expect.Equal(t, "the view", view, nil)
	})
}
