package etcdserver

import (
	"errors"
	"log/slog"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/etcdserver/datadir"
	"github.com/hmetcd/hmetcd/internal/etcdserver/recovery"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func TestTheInitialCheckFindsAnAlteredValue(t *testing.T) {
	members := startMembers(t, 3, Config{InitialCorruptCheck: true})
	sound, damaged := members[0], members[2]
	written, err := damaged.KV.Put(t.Context(), &pb.PutRequest{Key: []byte("key"), Value: []byte("value")})
	must(t, err)
	waitFor(t, "the write to leave the tail", func() bool { return damaged.Path.Views.Latest().Ledger.Tail.Memory() == 0 })
	must(t, damaged.CorruptCheck.Run(t.Context()))

	rev, batch := mvcc.Revision(written.Header.Revision), mvcc.NewBatch(1)
	batch.Add(mvcc.FirstGeneration, &mvcc.KeyValue{Key: []byte("key"), Value: mvcc.PlainValue([]byte("valuf")), Created: rev, Modified: rev, Version: 1})
	must(t, damaged.platform.Store.Write(batch))
	must(t, damaged.CorruptCheck.Run(t.Context()))
	got, err := damaged.KV.Range(t.Context(), &pb.RangeRequest{Key: []byte("key"), Serializable: true})
	if must(t, err); string(got.Kvs[0].Value) != "value" {
		t.Errorf("after its check the damaged member reads %v", got)
	}
	if err := <-damaged.Failed(); !errors.Is(err, multiregion.ErrReseed) {
		t.Errorf("it failed with %v", err)
	}
	if got := sound.Path.Views.Latest().Alarms; len(got) > 0 {
		t.Errorf("got the alarms %v", got)
	}
}

func TestADamagedMemberFindsThoseThatItHasNoAddressFor(t *testing.T) {
	members := startMembers(t, 3, Config{})
	id := members[2].identity
	id.Peers = id.Peers[:1]
	must(t, members[2].Close())
	dir, err := datadir.Open(members[2].config.DataDir)
	must(t, err)
	defer func() { must(t, dir.Close()) }()
	damaged := recovery.Damaged{Dir: dir, Identity: id, Logger: slog.New(slog.DiscardHandler)}
	if err := damaged.Reseed(mvcc.ErrDamaged, false); !errors.Is(err, recovery.ErrStartAgain) {
		t.Fatal(err)
	}
	if stored, _ := dir.Identity(); len(stored.Peers) != 3 {
		t.Errorf("it now knows of %v", stored.Peers)
	}
}
