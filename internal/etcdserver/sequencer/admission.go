package sequencer

import (
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	// admissionTimeout is how long after its arrival a write that is held back is refused.
	admissionTimeout = 5 * time.Second

	// A write that puts more than heavyBytes is heavy. It waits while more than
	// maxUnappliedBytes are on their way through the log, because every small
	// write behind it would have to wait for its bytes too.
	heavyBytes        = 8 << 10
	maxUnappliedBytes = 8 << 20

	// A large change leaves an allowance of allowancePerKey bytes for each of its keys, up to maxAllowance.
	allowancePerKey = 32
	maxAllowance    = 32 << 20
)

// admission holds back writes to keys while the tail or the log is too full, so
// that the regions can catch up. It lets every other task through.
type admission struct {
	hasRoom func(keys mvcc.ReadSet, heavy bool) bool
	// allowance is how many more bytes of small writes may enter a full tail. One
	// large change can fill its region's share of the tail for seconds, and
	// without the allowance all other writes to that region would stall behind it.
	allowance int64
}

// admit reports whether a task may be decided now. unappliedBytes is the size of
// the entries that the journal has yet to apply.
func (a *admission) admit(t *task, unappliedBytes int) bool {
	if len(t.reads) == 0 {
		return true
	}
	puts := putBytes(t.Body.(*pb.TxnRequest))
	heavy := puts > heavyBytes
	if heavy && unappliedBytes > maxUnappliedBytes {
		return false
	}
	if a.hasRoom(t.reads, heavy) {
		return true
	}
	// The cost assumes that the write deletes every key that it has read.
	cost := t.memory() + int64(t.steps)*mvcc.DeletionMemory(nil) + puts
	if cost > min(a.allowance, maxSmallFetch) {
		return false
	}
	a.allowance -= cost
	return true
}

// allowAfterLargeChange replaces the allowance, when a change of so many keys is about to be decided.
func (a *admission) allowAfterLargeChange(keys int) {
	a.allowance = min(int64(keys)*allowancePerKey, maxAllowance)
}

// putBytes returns the most bytes of keys and values that a Txn can put, whichever branches it takes.
func putBytes(txn *pb.TxnRequest) (most int64) {
	for _, ops := range [][]*pb.RequestOp{txn.GetSuccess(), txn.GetFailure()} {
		var size int64
		for _, op := range ops {
			put := op.GetRequestPut()
			size += int64(len(put.GetKey())+len(put.GetValue())) + putBytes(op.GetRequestTxn())
		}
		most = max(most, size)
	}
	return most
}
