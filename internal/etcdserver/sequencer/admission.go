package sequencer

import (
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

const (
	// logCredit is for the entries that are on their way through the log. Every write has to wait for those ahead of it.
	logCredit = 16 << 20

	// A write leaves reservePerByte times its size for smaller ones, but at most half of a
	// credit. That reserve shrinks to nothing as the write waits for fullShareAfter.
	reservePerByte = 512
	fullShareAfter = 2 * time.Second

	// admissionTimeout is how long a write waits for a region that takes nothing, before it is refused.
	admissionTimeout = 5 * time.Second

	// A large change leaves an allowance of allowancePerKey bytes for each of its keys, up to maxAllowance.
	allowancePerKey = 32
	maxAllowance    = 32 << 20
)

// Tail gives credit for the writes that the regions have yet to store. touches reports whether a write has keys in a span.
type Tail interface {
	Credit(touches func(mvcc.Span) bool) multiregion.Credit
	Spend(bytes int64, touches func(mvcc.Span) bool)
}

// admission slows writes to keys down to the rate at which the log and the regions take them. It
// lets every other task through. A write needs credit from both, and waits until it has that.
//
// The less credit is left, the longer a large write waits. So small writes get through a flood of
// large ones, large ones are not starved, and what is left is handed out slowly during a stall.
type admission struct {
	tail Tail
	// allowance is credit for small writes beyond what the tail gives. One large
	// change can overdraw its region for seconds, and without the allowance all other
	// writes to that region would stall behind it.
	allowance int64
}

// demand is what a write needs credit for.
type demand struct {
	keys mvcc.ReadSet
	// bytes is what it puts into the log, and most is what it takes in the tail if it also deletes every key that it has read.
	bytes, most int64
}

func demandOf(t *task) demand {
	bytes := putBytes(t.Body.(*pb.TxnRequest), nil)
	return demand{t.reads, bytes, bytes + t.memory() + int64(t.steps)*mvcc.DeletionMemory(nil)}
}

func (d demand) fits(c multiregion.Credit, waited time.Duration) bool {
	reserve := min(d.bytes*reservePerByte, c.Limit/2)
	return c.Left > reserve*int64(max(fullShareAfter-waited, 0))/int64(fullShareAfter)
}

// source says where a write's credit would come from.
type source int

const (
	noCredit source = iota
	fromTail
	fromAllowance
	fromPrepayment
)

// find is given the size of the entries that the journal has yet to apply.
func (a *admission) find(t *task, d demand, now time.Time, unappliedBytes int64) source {
	switch waited := now.Sub(t.arrived); {
	case !d.fits(multiregion.Credit{Limit: logCredit, Left: logCredit - unappliedBytes}, waited):
		return noCredit
	case t.prepaid:
		return fromPrepayment
	case d.fits(a.tail.Credit(d.keys.Overlaps), waited):
		return fromTail
	case d.most <= min(a.allowance, maxSmallFetch):
		return fromAllowance
	default:
		return noCredit
	}
}

// admit reports whether a task may be decided now, and spends its credit if so. If not, it notes the task's demand.
func (a *admission) admit(t *task, now time.Time, unappliedBytes int64) bool {
	if len(t.reads) == 0 {
		return true
	}
	d := demandOf(t)
	switch a.find(t, d, now, unappliedBytes) {
	case fromTail:
		a.tail.Spend(d.bytes, d.keys.Overlaps)
	case fromAllowance:
		a.allowance -= d.most
	case noCredit:
		t.demand = new(d)
		return false
	}
	return true
}

// prepay reports whether a parked task would be admitted now. If so, it spends the tail's credit at
// once. Otherwise younger tasks that need no fetch could take it every time while this one is fetched.
func (a *admission) prepay(t *task, now time.Time, unappliedBytes int64) bool {
	from := a.find(t, *t.demand, now, unappliedBytes)
	if t.prepaid = from == fromTail; t.prepaid {
		a.tail.Spend(t.demand.bytes, t.demand.keys.Overlaps)
	}
	return from != noCredit
}

// isStalled reports whether a write has waited too long for a region that has taken nothing meanwhile.
// While credit does come back, a write is never refused, and waits for as long as its client does.
func (a *admission) isStalled(t *task, now time.Time) bool {
	if now.Sub(t.arrived) < admissionTimeout {
		return false
	}
	credit := a.tail.Credit(t.demand.keys.Overlaps)
	return credit.Left <= 0 && now.Sub(credit.Renewed) >= admissionTimeout
}

// allowAfterLargeChange replaces the allowance, when a change of so many keys is about to be decided.
func (a *admission) allowAfterLargeChange(keys int) {
	a.allowance = min(int64(keys)*allowancePerKey, maxAllowance)
}

// putBytes returns the most bytes of keys and values that a Txn can put, whichever branches it takes.
// The values in compressed count at their plain size, and all others as they are.
func putBytes(txn *pb.TxnRequest, compressed mvcc.CompressedPuts) (most int64) {
	for _, ops := range [][]*pb.RequestOp{txn.GetSuccess(), txn.GetFailure()} {
		var size int64
		for _, op := range ops {
			if put := op.GetRequestPut(); put != nil {
				size += int64(len(put.Key)) + compressed.Value(put).Size()
			} else if nested := op.GetRequestTxn(); nested != nil {
				size += putBytes(nested, compressed)
			}
		}
		most = max(most, size)
	}
	return most
}
