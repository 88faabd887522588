package check

import (
	"bytes"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// hasDuplicate reports whether ops can put a key and also put or delete it in another operation.
// Any two operations can both run, except those in opposite branches of one nested transaction.
//
// It walks the operations, keeping count of the earlier writes that can run with the current one.
// At a nested transaction it walks the smaller branch, withdraws that branch's writes, walks the
// larger and then restores them. An operation is in the smaller branch at most log n times, so the
// work is O(n log² n) however the request nests.
func hasDuplicate(ops []*pb.RequestOp) bool {
	if len(ops) == 0 || len(ops) == 1 && ops[0].GetRequestTxn() == nil {
		return false
	}
	keys := appendPutKeys(nil, ops)
	if len(keys) == 0 {
		return false
	}
	slices.SortFunc(keys, bytes.Compare)
	seen := writeCounts{puts: make(prefixSums, len(keys)), deletes: make(prefixSums, len(keys))}
	return seen.collide(newBranch(ops, keys))
}

func appendPutKeys(keys [][]byte, ops []*pb.RequestOp) [][]byte {
	for _, op := range ops {
		if put := op.GetRequestPut(); put != nil {
			keys = append(keys, put.Key)
		} else if txn := op.GetRequestTxn(); txn != nil {
			keys = appendPutKeys(appendPutKeys(keys, txn.Success), txn.Failure)
		}
	}
	return keys
}

// branch is a list of operations with each key replaced by its rank, which is the number of the
// transaction's put keys that sort below it.
type branch struct {
	puts    []int
	deletes []ranks
	forks   []fork
	// size counts the operations at every depth.
	size int
}

// ranks is the interval of ranks [from, to) that a delete covers.
type ranks struct{ from, to int }

// fork is the two branches of a nested transaction.
type fork struct{ smaller, larger branch }

func newBranch(ops []*pb.RequestOp, keys [][]byte) branch {
	rank := func(key []byte) int {
		i, _ := slices.BinarySearchFunc(keys, key, bytes.Compare)
		return i
	}
	b := branch{size: len(ops)}
	for _, op := range ops {
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestPut:
			b.puts = append(b.puts, rank(op.RequestPut.Key))
		case *pb.RequestOp_RequestDeleteRange:
			span := mvcc.SpanOf(op.RequestDeleteRange.Key, op.RequestDeleteRange.RangeEnd)
			r := ranks{rank(span.Start), len(keys)}
			if len(span.End) > 0 {
				r.to = max(r.from, rank(span.End))
			}
			b.deletes = append(b.deletes, r)
		case *pb.RequestOp_RequestTxn:
			f := fork{newBranch(op.RequestTxn.Success, keys), newBranch(op.RequestTxn.Failure, keys)}
			if f.smaller.size > f.larger.size {
				f = fork{f.larger, f.smaller}
			}
			b.forks = append(b.forks, f)
			b.size += f.smaller.size + f.larger.size
		}
	}
	return b
}

// writeCounts is a set of writes. puts counts the puts at each rank. deletes has +1 at the rank
// where a delete starts and -1 where it ends, so that a prefix sum counts the deletes that cover a
// rank.
type writeCounts struct{ puts, deletes prefixSums }

// collide reports whether b's writes clash with each other or with those in
// the set. If not, they have all been added to it.
func (w writeCounts) collide(b branch) bool {
	for _, r := range b.deletes {
		if w.putIn(r) {
			return true
		}
		w.addDelete(r, 1)
	}
	for _, key := range b.puts {
		if w.putIn(ranks{key, key + 1}) || w.deletes.below(key+1) > 0 {
			return true
		}
		w.puts.add(key, 1)
	}
	for _, f := range b.forks {
		if w.collide(f.smaller) {
			return true
		}
		w.addBranch(f.smaller, -1)
		if w.collide(f.larger) {
			return true
		}
		w.addBranch(f.smaller, 1)
	}
	return false
}

func (w writeCounts) putIn(r ranks) bool { return w.puts.below(r.to) > w.puts.below(r.from) }

func (w writeCounts) addDelete(r ranks, n int) {
	w.deletes.add(r.from, n)
	w.deletes.add(r.to, -n)
}

func (w writeCounts) addBranch(b branch, n int) {
	for _, r := range b.deletes {
		w.addDelete(r, n)
	}
	for _, key := range b.puts {
		w.puts.add(key, n)
	}
	for _, f := range b.forks {
		w.addBranch(f.smaller, n)
		w.addBranch(f.larger, n)
	}
}

// prefixSums is a Fenwick tree: an array in which changing an element and summing a prefix both
// take O(log n).
type prefixSums []int

// add adds n to element i, and does nothing if i is past the end.
func (s prefixSums) add(i, n int) {
	for ; i < len(s); i |= i + 1 {
		s[i] += n
	}
}

// below sums the elements before i.
func (s prefixSums) below(i int) (sum int) {
	for ; i > 0; i &= i - 1 {
		sum += s[i-1]
	}
	return sum
}
