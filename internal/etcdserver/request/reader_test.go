package request_test

import (
	"fmt"
	"testing"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func TestAReadRunsAgainOnTheLatestViewWhileNoReplicaCanServeIt(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		old := m.Views.Latest()
		m.Put("k", "v")
		results := []error{fmt.Errorf("region 1: %w", multiregion.ErrUnavailable), mvcc.ErrCompacted, nil}
		var revisions []mvcc.Revision
		expect.Error(t, m.Reader.Read(t.Context(), old, nil, func(keys mvcc.Snapshot) error {
			revisions = append(revisions, keys.Revision)
			return results[len(revisions)-1]
		}), mvcc.ErrCompacted)
		expect.Equal(t, "the revisions of the attempts", fmt.Sprint(revisions), "[1 2]")
	})
}

func TestAReadThatNoReplicaEverServesTimesOut(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		unavailable := func(mvcc.Snapshot) error { return multiregion.ErrUnavailable }
		expect.Error(t, m.Reader.Read(t.Context(), m.Views.Latest(), nil, unavailable), request.ErrTimeout)
	})
}

func TestAReadThatWaitsForARegionIsAuthorizedAgain(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		attempts, mayRead := 0, func(r auth.Rights) error { return r.Read([]byte("a"), nil) }
		expect.Error(t, m.Reader.Read(m.Anonymous(), m.Views.Latest(), mayRead, func(mvcc.Snapshot) error {
			attempts++
			if attempts > 1 {
				return nil
			}
			m.EnableAuth()
			return multiregion.ErrUnavailable
		}), auth.ErrNoUser)
		expect.Equal(t, "attempts", attempts, 1)
	})
}
