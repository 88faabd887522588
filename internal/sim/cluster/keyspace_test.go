package cluster

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/mvcc"
)

// keyspace is the plainest store that could be right: every version of every key, for ever.
type keyspace struct {
	revision, compacted mvcc.Revision
	keys                []string // sorted
	versions            map[string][]mvcc.KeyValue
	changes             map[mvcc.Revision][]mvcc.KeyValue
}

func (k *keyspace) get(key []byte, at mvcc.Revision) (kv mvcc.KeyValue, found bool) {
	for _, v := range slices.Backward(k.versions[string(key)]) {
		if v.Modified <= at {
			if v.Deleted() {
				break
			}
			return v, true
		}
	}
	return mvcc.KeyValue{}, false
}

func (k *keyspace) scan(span mvcc.Span, at mvcc.Revision) (kvs []mvcc.KeyValue) {
	for _, key := range k.keys {
		if span.Contains([]byte(key)) {
			if kv, found := k.get([]byte(key), at); found {
				kvs = append(kvs, kv)
			}
		}
	}
	return kvs
}

func (k *keyspace) events(span mvcc.Span, from, through mvcc.Revision) (events []mvcc.KeyValue) {
	for rev := from; rev <= through; rev++ {
		for _, kv := range k.changes[rev] {
			if span.Contains(kv.Key) {
				events = append(events, kv)
			}
		}
	}
	return events
}

// size is the logical bytes of the versions that the last compaction left.
func (k *keyspace) size(span mvcc.Span) (size int64) {
	for _, kv := range slices.Concat(k.scan(span, k.compacted), k.events(span, max(k.compacted, 0)+1, k.revision)) {
		size += kv.Size()
	}
	return size
}

// write adds a version to the next revision.
func (k *keyspace) write(kv mvcc.KeyValue) {
	key := string(kv.Key)
	if i, found := slices.BinarySearch(k.keys, key); !found {
		k.keys = slices.Insert(k.keys, i, key)
	}
	kv.Modified = k.revision + 1
	k.versions[key], k.changes[kv.Modified] = append(k.versions[key], kv), append(k.changes[kv.Modified], kv)
}

// endChange returns what was written since it was last called.
func (k *keyspace) endChange() []mvcc.KeyValue {
	writes := k.changes[k.revision+1]
	if len(writes) > 0 {
		k.revision++
	}
	return writes
}

// txn runs a flat Txn that compares versions, and returns its response as showTxn spells it.
func (k *keyspace) txn(req *pb.TxnRequest, leaseExists func(mvcc.LeaseID) bool) (string, error) {
	succeeded, ops := k.branch(req, k.revision)
	for _, op := range ops {
		if id := mvcc.LeaseID(op.GetRequestPut().GetLease()); id != 0 && !leaseExists(id) {
			return "", mvcc.ErrLeaseNotFound
		}
	}
	next, response := k.revision+1, fmt.Sprint(succeeded)
	for _, op := range ops {
		switch op := op.Request.(type) {
		case *pb.RequestOp_RequestPut:
			put := op.RequestPut
			old, _ := k.get(put.Key, next)
			response += showResult(0, k.scan(mvcc.SpanOf(put.Key, nil), next), put.PrevKv)
			k.write(mvcc.KeyValue{Key: put.Key, Value: mvcc.PlainValue(put.Value), Created: cmp.Or(old.Created, next), Version: old.Version + 1, Lease: mvcc.LeaseID(put.Lease)})
		case *pb.RequestOp_RequestDeleteRange:
			del := op.RequestDeleteRange
			kvs := k.scan(mvcc.SpanOf(del.Key, del.RangeEnd), next)
			response += showResult(len(kvs), kvs, del.PrevKv)
			for _, kv := range kvs {
				k.write(mvcc.KeyValue{Key: kv.Key})
			}
		case *pb.RequestOp_RequestRange:
			response += k.rangeAt(op.RequestRange, next)
		}
	}
	if len(k.changes[next]) == 0 {
		next--
	}
	return fmt.Sprint(response, " at ", next), nil
}

// branch returns whether a Txn's compares of versions hold at a revision, and the operations that it then runs.
func (k *keyspace) branch(req *pb.TxnRequest, at mvcc.Revision) (succeeded bool, ops []*pb.RequestOp) {
	fails := func(c *pb.Compare) bool {
		kv, _ := k.get(c.Key, at)
		return kv.Version <= c.GetVersion()
	}
	if slices.ContainsFunc(req.Compare, fails) {
		return false, req.Failure
	}
	return true, req.Success
}

// readOnlyTxn is txn for one that has only ranges, at any revision.
func (k *keyspace) readOnlyTxn(req *pb.TxnRequest, at mvcc.Revision) string {
	succeeded, ops := k.branch(req, at)
	response := fmt.Sprint(succeeded)
	for _, op := range ops {
		response += k.rangeAt(op.GetRequestRange(), at)
	}
	return fmt.Sprint(response, " at ", at)
}

func (k *keyspace) rangeAt(req *pb.RangeRequest, at mvcc.Revision) string {
	kvs := k.scan(mvcc.SpanOf(req.Key, req.RangeEnd), at)
	return showResult(len(kvs), kvs[:min(len(kvs), cmp.Or(int(req.Limit), len(kvs)))], !req.CountOnly)
}

func sameVersions(a, b []mvcc.KeyValue) bool {
	return slices.EqualFunc(a, b, func(a, b mvcc.KeyValue) bool {
		return bytes.Equal(a.Key, b.Key) && bytes.Equal(expect.Must(a.Value.Bytes()), expect.Must(b.Value.Bytes())) &&
			a.Created == b.Created && a.Modified == b.Modified && a.Version == b.Version && a.Lease == b.Lease
	})
}

func showResult(count int, kvs []mvcc.KeyValue, shown bool) string {
	var protos []*mvccpb.KeyValue
	for i := 0; shown && i < len(kvs); i++ {
		protos = append(protos, expect.Must(kvs[i].Proto()))
	}
	return showProtos(int64(count), protos...)
}

func showVersions(kvs []mvcc.KeyValue) string { return showResult(len(kvs), kvs, true) }

// showProtos shortens values, which differ in their first bytes.
func showProtos(count int64, kvs ...*mvccpb.KeyValue) string {
	var b strings.Builder
	fmt.Fprintf(&b, "\n%d:", count)
	for _, kv := range kvs {
		if kv != nil {
			fmt.Fprintf(&b, " %s=%.8s/%d(%d %d %d %d)", kv.Key, kv.Value, len(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease)
		}
	}
	return b.String()
}

func showTxn(resp *pb.TxnResponse) string {
	response := fmt.Sprint(resp.GetSucceeded())
	for _, op := range resp.GetResponses() {
		switch op := op.Response.(type) {
		case *pb.ResponseOp_ResponsePut:
			response += showProtos(0, op.ResponsePut.GetPrevKv())
		case *pb.ResponseOp_ResponseDeleteRange:
			response += showProtos(op.ResponseDeleteRange.GetDeleted(), op.ResponseDeleteRange.GetPrevKvs()...)
		case *pb.ResponseOp_ResponseRange:
			response += showProtos(op.ResponseRange.Count, op.ResponseRange.Kvs...)
		}
	}
	return fmt.Sprint(response, " at ", resp.GetHeader().GetRevision())
}
