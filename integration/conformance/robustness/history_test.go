package robustness

import (
	"fmt"
	"maps"
	"slices"

	"github.com/anishathalye/porcupine"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/tests/v3/robustness/model"
	"go.etcd.io/etcd/tests/v3/robustness/report"
)

// history stands in for etcd's WAL, from which etcd's validation learns the persisted requests and their order.
//
// The observed events decide only which client's request made each revision. The history holds that request, so
// etcd's model works out the events and the keys by itself, and the observer's watches are judged like any other.
// Requests that changed no key are left out, as no check needs them.
type history struct {
	writes writes
	// settled has the requests that made the revisions, in order, and the grants of their leases.
	settled []model.EtcdRequest
	// unsettled has the failed requests of which the events cannot tell whether they took effect.
	unsettled []model.EtcdRequest
	// leaseOf has the keys that are attached to a lease, and granted has the leases that exist, after the settled requests.
	leaseOf map[string]int64
	granted map[int64]bool
	// revoked and deleted have the leases and keys whose failed revocation or delete may have made a revision.
	revoked map[int64]bool
	deleted map[string]bool
}

func rebuildHistory(observed, clients []report.ClientReport) (*history, error) {
	events, w := eventsByRevision(observed), indexWrites(clients)
	h := &history{
		writes: w, unsettled: w.failedCompactions,
		leaseOf: map[string]int64{}, granted: map[int64]bool{}, revoked: map[int64]bool{}, deleted: map[string]bool{},
	}
	// Revision 1 is the empty store. A gap among the revisions makes one of these lookups fail.
	for revision := int64(2); revision < int64(2+len(events)); revision++ {
		if len(events[revision]) == 0 {
			return nil, fmt.Errorf("no watch delivered revision %d", revision)
		}
		if !h.explain(revision, events[revision]) {
			return nil, fmt.Errorf("no client's request explains revision %d: %+v", revision, events[revision])
		}
	}
	return h, nil
}

// persisted returns the requests for etcd's validation. That drops a failed write which they lack, and requires
// one which they have to take effect before those that follow it. So the unsettled ones go at the very end,
// where they may have taken effect at any time, or never.
func (h *history) persisted() []model.EtcdRequest { return slices.Concat(h.settled, h.unsettled) }

// withoutIdleFailures removes the failed grants, revocations and deletes that made no revision. etcd's validation
// would keep them open for ever, and each can double its search. It only loses ways to explain the responses.
func (h *history) withoutIdleFailures(reports []report.ClientReport) []report.ClientReport {
	reports = slices.Clone(reports)
	for i, r := range reports {
		reports[i].KeyValue = slices.DeleteFunc(slices.Clone(r.KeyValue), func(op porcupine.Operation) bool {
			return h.isIdleFailure(op.Input.(model.EtcdRequest), op.Output.(model.MaybeEtcdResponse))
		})
	}
	return reports
}

func (h *history) isIdleFailure(request model.EtcdRequest, response model.MaybeEtcdResponse) bool {
	if response.Error == "" {
		return false
	}
	switch request.Type {
	case model.LeaseGrant:
		return true
	case model.LeaseRevoke:
		return !h.revoked[request.LeaseRevoke.LeaseID] || response.Error == rpctypes.ErrLeaseNotFound.Error()
	case model.Txn:
		key, ok := onlyDeletes(request.Txn)
		return ok && !h.deleted[key]
	default:
		return false
	}
}

// eventsByRevision takes each revision from the first response that has it.
func eventsByRevision(observed []report.ClientReport) map[int64][]model.Event {
	all := map[int64][]model.Event{}
	for response := range watchResponses(observed) {
		fresh := map[int64][]model.Event{}
		for _, e := range response.Events {
			if all[e.Revision] == nil {
				fresh[e.Revision] = append(fresh[e.Revision], e.Event)
			}
		}
		maps.Copy(all, fresh)
	}
	return all
}

// explain appends the request that made a revision, and reports whether there is one.
func (h *history) explain(revision int64, events []model.Event) bool {
	if txn, ok := h.writes.acknowledged[revision]; ok {
		h.appendTxn(txn)
		return true
	}
	var deleted []string
	for _, e := range events {
		if e.Type == model.PutOperation {
			txn, ok := h.writes.failedPuts[model.PutOptions{Key: e.Key, Value: e.Value}]
			if ok {
				h.appendTxn(txn)
			}
			return ok
		}
		deleted = append(deleted, e.Key)
	}

	slices.Sort(deleted)
	deletion := []model.EtcdOperation{{Type: model.DeleteOperation, Delete: model.DeleteOptions{Key: deleted[0]}}}
	mayBeDelete := len(deleted) == 1 && h.writes.failedDeletes[deleted[0]]
	if mayBeDelete {
		h.deleted[deleted[0]] = true
	}
	lease := h.leaseOf[deleted[0]]
	switch {
	case h.writes.revocations[lease] && slices.Equal(deleted, h.keysOf(lease)):
		h.appendRevoke(lease)
		if mayBeDelete {
			// The events would be the same if the failed delete had made them. In a branch that
			// is never taken, the delete counts as persisted and changes nothing in the replay.
			h.unsettled = append(h.unsettled, model.EtcdRequest{Type: model.Txn, Txn: &model.TxnRequest{OperationsOnFailure: deletion}})
		}
	case mayBeDelete:
		h.appendTxn(&model.TxnRequest{OperationsOnSuccess: deletion})
	default:
		return false
	}
	return true
}

// appendTxn puts the grant of a lease before its first use.
func (h *history) appendTxn(txn *model.TxnRequest) {
	for _, op := range txn.OperationsOnSuccess {
		switch lease := op.Put.LeaseID; {
		case op.Type == model.DeleteOperation:
			delete(h.leaseOf, op.Delete.Key)
		case op.Type == model.PutOperation && lease == 0:
			delete(h.leaseOf, op.Put.Key)
		case op.Type == model.PutOperation:
			h.leaseOf[op.Put.Key] = lease
			if !h.granted[lease] {
				h.granted[lease] = true
				h.settled = append(h.settled, model.EtcdRequest{Type: model.LeaseGrant, LeaseGrant: &model.LeaseGrantRequest{LeaseID: lease}})
			}
		}
	}
	h.settled = append(h.settled, model.EtcdRequest{Type: model.Txn, Txn: txn})
}

func (h *history) appendRevoke(lease int64) {
	maps.DeleteFunc(h.leaseOf, func(_ string, attached int64) bool { return attached == lease })
	delete(h.granted, lease)
	h.revoked[lease] = true
	h.settled = append(h.settled, model.EtcdRequest{Type: model.LeaseRevoke, LeaseRevoke: &model.LeaseRevokeRequest{LeaseID: lease}})
}

func (h *history) keysOf(lease int64) (keys []string) {
	for key, attached := range h.leaseOf {
		if attached == lease {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}
