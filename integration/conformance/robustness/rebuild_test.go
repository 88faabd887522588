package robustness

import (
	"context"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/tests/v3/robustness/identity"
	"go.etcd.io/etcd/tests/v3/robustness/model"
	"go.etcd.io/etcd/tests/v3/robustness/report"
	"go.etcd.io/etcd/tests/v3/robustness/validate"
	"go.uber.org/zap"
)

const (
	scriptedKey   = "key"
	scriptedLease = 7
	// unanswered stands for the revision of a request that timed out.
	unanswered = 0
)

// script records one client's requests for one key, one after another, and the events that an observer saw.
type script struct {
	client *model.AppendableHistory
	watch  []model.WatchResponse
	now    time.Duration
}

func (s *script) tick() time.Duration {
	s.now += time.Millisecond
	return s.now
}

func answer(revision int64) (*pb.ResponseHeader, error) {
	if revision == unanswered {
		return nil, context.DeadlineExceeded
	}
	return &pb.ResponseHeader{Revision: revision}, nil
}

func (s *script) get(at, revision int64, found ...*mvccpb.KeyValue) {
	header, err := answer(revision)
	s.client.AppendRange(scriptedKey, "", at, 0, false, s.tick(), s.tick(), &clientv3.GetResponse{Header: header, Kvs: found, Count: int64(len(found))}, err)
}

func (s *script) put(value string, revision int64) {
	header, err := answer(revision)
	s.client.AppendPutWithLease(scriptedKey, value, scriptedLease, s.tick(), s.tick(), &clientv3.PutResponse{Header: header}, err)
}

func (s *script) revoke(revision int64) {
	header, err := answer(revision)
	s.client.AppendLeaseRevoke(scriptedLease, s.tick(), s.tick(), &clientv3.LeaseRevokeResponse{Header: header}, err)
}

func (s *script) failDelete() {
	s.client.AppendDelete(scriptedKey, s.tick(), s.tick(), nil, context.DeadlineExceeded)
}

func (s *script) see(revision int64, kind model.OperationType, value string, creates bool) {
	event := model.PersistedEvent{Event: model.Event{Type: kind, Key: scriptedKey, Value: model.ToValueOrHash(value)}, Revision: revision, IsCreate: creates}
	s.watch = append(s.watch, model.WatchResponse{Events: []model.WatchEvent{{PersistedEvent: event}}})
}

// judge plays the rest of a script, which begins with a leased put at revision 2, and validates it as a round does.
func judge(rest func(*script)) error {
	s := &script{client: model.NewAppendableHistory(identity.NewIDProvider())}
	s.get(0, 1)
	s.client.AppendLeaseGrant(s.tick(), s.tick(), &clientv3.LeaseGrantResponse{ResponseHeader: &pb.ResponseHeader{Revision: 1}, ID: scriptedLease}, nil)
	s.put("a", 2)
	s.see(2, model.PutOperation, "a", true)
	rest(s)

	watch := model.WatchOperation{Request: model.WatchRequest{WithPrefix: true, Revision: 2}, Responses: s.watch}
	reports := []report.ClientReport{{KeyValue: s.client.Operations(), Watch: []model.WatchOperation{watch}}}
	h, err := rebuildHistory(reports, reports)
	if err != nil {
		return err
	}
	return requireSuccess(validate.ValidateAndReturnVisualize(zap.NewNop(), validate.Config{}, h.withoutIdleFailures(reports), h.persisted(), linearizationTimeout))
}

// TestRebuiltHistory stages the outcomes of failed writes that a round meets only now and then.
func TestRebuiltHistory(t *testing.T) {
	for _, c := range []struct {
		name string
		rest func(*script)
		// wantError is empty for a script that a correct server could have played.
		wantError string
	}{
		{name: "a failed put took effect", rest: func(s *script) {
			s.put("b", unanswered)
			s.see(3, model.PutOperation, "b", false)
			s.get(0, 3, &mvccpb.KeyValue{Key: []byte(scriptedKey), Value: []byte("b"), ModRevision: 3, Version: 2})
		}},
		{name: "a failed delete took effect, and a failed revocation did not", rest: func(s *script) {
			s.revoke(unanswered)
			s.failDelete()
			s.see(3, model.DeleteOperation, "", false)
			s.put("b", 4)
			s.see(4, model.PutOperation, "b", true)
		}},
		{name: "a failed revocation took effect before a delete failed", rest: func(s *script) {
			s.revoke(unanswered)
			s.see(3, model.DeleteOperation, "", false)
			s.get(0, 3)
			s.failDelete()
		}},
		{name: "a failed compaction took effect", rest: func(s *script) {
			s.client.AppendCompact(2, s.tick(), s.tick(), nil, context.DeadlineExceeded)
			s.client.AppendCompact(1, s.tick(), s.tick(), nil, rpctypes.ErrCompacted)
		}},
		{name: "a key vanishes unasked", wantError: "no client's request explains revision 3", rest: func(s *script) {
			s.see(3, model.DeleteOperation, "", false)
		}},
		{name: "every watch misses a revision", wantError: "no watch delivered revision 3", rest: func(s *script) {
			s.put("b", 3)
			s.put("c", 4)
			s.see(4, model.PutOperation, "c", false)
		}},
		{name: "the observer is told a wrong value", wantError: "watch check reports Failure", rest: func(s *script) {
			s.watch = nil
			s.see(2, model.PutOperation, "wrong", true)
		}},
		{name: "a read of the past misses the key", wantError: "serializable check reports Failure", rest: func(s *script) {
			s.revoke(3)
			s.see(3, model.DeleteOperation, "", false)
			s.get(2, 3)
		}},
		{name: "the history is empty", wantError: "watch check did not run", rest: func(s *script) {
			s.watch = nil
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			err := judge(c.rest)
			if (err == nil) != (c.wantError == "") || (err != nil && !strings.Contains(err.Error(), c.wantError)) {
				t.Errorf("got the error %v, want %q", err, c.wantError)
			}
		})
	}
}
