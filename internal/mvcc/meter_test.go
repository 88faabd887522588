package mvcc

import (
	"errors"
	"fmt"
	"math"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

var errMeter = errors.New("the meter has had enough")

type countingMeter struct{ limit, scanned, held, most int64 }

func (m *countingMeter) Use(scanned, held int64) error {
	m.scanned, m.held = m.scanned+scanned, m.held+held
	if m.most = max(m.most, m.held); m.scanned > m.limit {
		return errMeter
	}
	return nil
}

func hundredKeys() Reader {
	tail := NewTail()
	for i := range 100 {
		tail.Add(&Write{KeyValue: KeyValue{Key: fmt.Appendf(nil, "k%02d", i), Value: PlainValue(make([]byte, 10_000)), Created: 2, Modified: 2, Version: 1}})
	}
	return &Overlay{Tail: tail, Base: &Fetched{}}
}

func TestEveryKindOfReadIsMetered(t *testing.T) {
	from, to := []byte("k"), []byte("l")
	for name, c := range map[string]struct {
		read func(Snapshot) error
		// These bound the most values that it holds.
		least, most int64
	}{
		"range": {func(s Snapshot) error { _, err := s.Range(&pb.RangeRequest{Key: from, RangeEnd: to}); return err }, 100, 100},
		"last": {func(s Snapshot) error {
			_, err := s.Range(&pb.RangeRequest{Key: from, RangeEnd: to, SortOrder: pb.RangeRequest_DESCEND, Limit: 1})
			return err
		}, 1, 4},
		"stream": {func(s Snapshot) error {
			_, err := NewRangeStream(&pb.RangeRequest{Key: from, RangeEnd: to}).Next(s)
			return err
		}, 100, 100},
		"delete": {func(s Snapshot) error {
			_, err := s.Respond(DeleteTxn(&pb.DeleteRangeRequest{Key: from, RangeEnd: to, PrevKv: true}), Branches{true})
			return err
		}, 100, 100},
		"compare": {func(s Snapshot) error {
			_, _, err := s.Evaluate(&pb.TxnRequest{Compare: []*pb.Compare{{Key: from, RangeEnd: to, Target: pb.Compare_VALUE, Result: pb.Compare_GREATER}}}, nil, nil)
			return err
		}, 0, 0},
	} {
		whole, half := &countingMeter{limit: math.MaxInt64}, &countingMeter{limit: 500_000}
		err := c.read(Snapshot{Reader: hundredKeys(), Revision: 2, Meter: whole})
		if values := whole.most / 10_163; err != nil || values < c.least || values > c.most || whole.scanned < 1_000_000 {
			t.Errorf("%s: error %v, and the meter reads %+v", name, err, whole)
		}
		if err := c.read(Snapshot{Reader: hundredKeys(), Revision: 2, Meter: half}); !errors.Is(err, errMeter) || half.scanned > 520_000 {
			t.Errorf("%s, stopped halfway: error %v, and the meter reads %+v", name, err, half)
		}
	}
}

func TestAFetchKnowsItsMemoryAndItsWork(t *testing.T) {
	twenty := &pb.Compare{Key: []byte("k10"), RangeEnd: []byte("k30"), Target: pb.Compare_VALUE}
	inner := &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Compare: []*pb.Compare{twenty, twenty}}}
	txn := &pb.TxnRequest{Compare: []*pb.Compare{twenty}, Failure: []*pb.RequestOp{{Request: inner}}}
	fetched, err := ReadSetOf(txn).Fetch(hundredKeys(), 2, 20*10_163)
	if err != nil || fetched.Steps(txn) != 20+1+3*21 {
		t.Fatalf("error %v, or the wrong number of steps", err)
	}
	if _, err := ReadSetOf(txn).Fetch(hundredKeys(), 2, fetched.Memory()-1); !errors.Is(err, ErrFetchTooLarge) {
		t.Errorf("with a byte too few, got %v", err)
	}
}
