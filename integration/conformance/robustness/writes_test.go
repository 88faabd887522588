package robustness

import (
	"go.etcd.io/etcd/tests/v3/robustness/model"
	"go.etcd.io/etcd/tests/v3/robustness/report"
)

// writes indexes the clients' writes by what would identify each among the events. etcd's model records a Put
// or a Delete as a Txn. Its traffic writes only in a Txn's success branch, and deletes one key at a time.
type writes struct {
	// acknowledged has the Txns that are known to have changed a key, by revision.
	acknowledged map[int64]*model.TxnRequest
	// failedPuts has the failed Txns by each key and value that they put. Different Txns put different values.
	failedPuts map[model.PutOptions]*model.TxnRequest
	// failedDeletes has the keys of the failed Txns that only delete.
	failedDeletes map[string]bool
	// revocations has the leases that a client tried to revoke. A response does not say whether keys were deleted.
	revocations       map[int64]bool
	failedCompactions []model.EtcdRequest
}

func indexWrites(clients []report.ClientReport) writes {
	w := writes{
		acknowledged:  map[int64]*model.TxnRequest{},
		failedPuts:    map[model.PutOptions]*model.TxnRequest{},
		failedDeletes: map[string]bool{},
		revocations:   map[int64]bool{},
	}
	for request, response := range operations(clients) {
		switch failed := response.Error != ""; {
		case request.Type == model.LeaseRevoke:
			w.revocations[request.LeaseRevoke.LeaseID] = true
		case request.Type == model.Compact && failed:
			w.failedCompactions = append(w.failedCompactions, request)
		case request.Type == model.Txn && failed:
			w.addFailed(request.Txn)
		case request.Type == model.Txn && changedKeys(request.Txn, response.Txn):
			w.acknowledged[response.Revision] = request.Txn
		}
	}
	return w
}

func (w *writes) addFailed(txn *model.TxnRequest) {
	if key, ok := onlyDeletes(txn); ok {
		w.failedDeletes[key] = true
	}
	for _, op := range txn.OperationsOnSuccess {
		if op.Type == model.PutOperation {
			w.failedPuts[model.PutOptions{Key: op.Put.Key, Value: op.Put.Value}] = txn
		}
	}
}

// onlyDeletes returns the key of a Txn whose one operation is a delete.
func onlyDeletes(txn *model.TxnRequest) (key string, ok bool) {
	if ops := txn.OperationsOnSuccess; len(ops) == 1 && ops[0].Type == model.DeleteOperation {
		return ops[0].Delete.Key, true
	}
	return "", false
}

func changedKeys(txn *model.TxnRequest, response *model.TxnResponse) bool {
	if response.Failure {
		return false
	}
	for i, op := range txn.OperationsOnSuccess {
		if op.Type == model.PutOperation || response.Results[i].Deleted > 0 {
			return true
		}
	}
	return false
}
