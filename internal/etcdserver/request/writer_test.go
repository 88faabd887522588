package request_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request/requesttest"
	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/wire"
)

func put(key string) *pb.TxnRequest { return mvcc.PutTxn(&pb.PutRequest{Key: []byte(key)}) }

func write(ctx context.Context, m *requesttest.Member, body proto.Message) error {
	_, _, err := m.Writer.Write(ctx, body)
	return err
}

func TestAWriteReturnsItsOutcomeAndAViewThatHasIt(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		outcome, view, err := m.Writer.Write(t.Context(), put("k"))
		expect.Error(t, err, nil)
		expect.Equal(t, "the revision before the write", outcome.Revision, 1)
		expect.Equal(t, "the view's revision", view.Revision, 2)
		submitted, _ := m.Writes()
		expect.Equal(t, "the size that the forwarder is given", submitted[0].Size, proto.Size(put("k")))
		expect.Error(t, write(t.Context(), m, mvcc.PutTxn(&pb.PutRequest{Key: []byte("k"), Lease: 9})), mvcc.ErrLeaseNotFound)
	})
}

func TestAWriteIsAbandonedWhenItsClientLeaves(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.LoseQuorum()
		ctx, cancel := context.WithCancel(t.Context())
		call := requesttest.Start(func() error { return write(ctx, m, put("k")) })
		cancel()
		expect.Error(t, call.Wait(), context.Canceled)
		synctest.Wait()
		if submitted, abandoned := m.Writes(); len(submitted) != 1 || !slices.Equal(submitted, abandoned) {
			t.Errorf("submitted %v and abandoned %v", submitted, abandoned)
		}
	})
}

func TestAStoppingMemberForwardsNoNewWrite(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Stop()
		expect.Error(t, write(t.Context(), m, put("k")), request.ErrStopped)
		synctest.Wait()
		submitted, _ := m.Writes()
		expect.Equal(t, "forwarded writes", len(submitted), 0)
	})
}

func TestTheMemberChecksWhoWritesAndTheLeaderWhetherTheyMay(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.EnableAuth()
		badToken := request.WithCredentials(t.Context(), auth.Credentials{Token: "made up", HasToken: true})
		expect.Error(t, write(m.Anonymous(), m, put("k")), auth.ErrNoUser)
		expect.Error(t, write(badToken, m, put("k")), auth.ErrInvalidToken)
		submitted, _ := m.Writes()
		expect.Equal(t, "forwarded writes of unknown callers", len(submitted), 0)

		alice := m.Login("alice")
		expect.Error(t, write(alice, m, put("k")), auth.ErrPermissionDenied)
		submitted, _ = m.Writes()
		expect.Equal(t, "the caller that the leader is told of", submitted[0].Caller.User(), "alice")
		expect.Error(t, m.Writer.WriteAsServer(alice, put("k")), nil)
	})
}

func TestAMemberThatHasNotHeardOfALoginWritesAgain(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		m.Lag()
		m.EnableAuth()
		expect.Error(t, write(m.Login("root"), m, put("k")), nil)
		submitted, _ := m.Writes()
		expect.Equal(t, "attempts", len(submitted), 2)
		expect.Equal(t, "the revision", m.Views.Latest().Revision, 2)
	})
}

func TestValuesAreCompressedOnlyOnceTheClusterHasRecordedFormat2(t *testing.T) {
	requesttest.Run(t, func(t *testing.T, m *requesttest.Member) {
		value := strings.Repeat("pod ", 1000)
		req := &pb.PutRequest{Key: []byte("k"), Value: []byte(value)}
		for i, format := range []wire.Format{wire.Format1, wire.Format2} {
			m.Commit(journal.Upgrade{Format: format})
			_, view, err := m.Writer.Write(t.Context(), mvcc.PutTxn(req))
			expect.Error(t, err, nil)
			submitted, _ := m.Writes()
			expect.Equal(t, "the write has sizes", submitted[i].Compressed != nil, format == wire.Format2)
			expect.Equal(t, "the write has shrunk", submitted[i].Size < len(value), format == wire.Format2)
			expect.Equal(t, "the client's request", string(req.Value), value)
			expect.Equal(t, "the size of the key space", view.Size(), int64((i+1)*len("k"+value)))

			kv, _, err := m.KeysOf(view).Get(req.Key, view.Revision, mvcc.WithValues)
			expect.Error(t, err, nil)
			expect.Equal(t, "the value", string(expect.Must(kv.Value.Bytes())), value)
		}
	})
}
