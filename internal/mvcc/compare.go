package mvcc

import (
	"bytes"
	"cmp"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// detailFor says whether a compare needs the values.
func detailFor(c *pb.Compare) Detail { return c.Target == pb.Compare_VALUE }

// satisfies reports whether a compare is true of one key.
func satisfies(kv *KeyValue, c *pb.Compare) (bool, error) {
	if c.Target != pb.Compare_VALUE {
		return isResult(compareNumber(kv, c), c), nil
	}
	// Values of different sizes differ, which is known without expanding one.
	if ordered := c.Result == pb.Compare_GREATER || c.Result == pb.Compare_LESS; !ordered && kv.Value.Size() != int64(len(c.GetValue())) {
		return isResult(1, c), nil
	}
	value, err := kv.Value.Bytes()
	return isResult(bytes.Compare(value, c.GetValue()), c), err
}

// compareNumber follows etcd, in which an unknown target compares as equal.
func compareNumber(kv *KeyValue, c *pb.Compare) int {
	switch c.Target {
	case pb.Compare_CREATE:
		return cmp.Compare(int64(kv.Created), c.GetCreateRevision())
	case pb.Compare_MOD:
		return cmp.Compare(int64(kv.Modified), c.GetModRevision())
	case pb.Compare_VERSION:
		return cmp.Compare(kv.Version, c.GetVersion())
	case pb.Compare_LEASE:
		return cmp.Compare(int64(kv.Lease), c.GetLease())
	default:
		return 0
	}
}

// isResult reports whether an order is the one that a compare asks for. As in etcd, an unknown result is true.
func isResult(order int, c *pb.Compare) bool {
	switch c.Result {
	case pb.Compare_EQUAL:
		return order == 0
	case pb.Compare_NOT_EQUAL:
		return order != 0
	case pb.Compare_GREATER:
		return order > 0
	case pb.Compare_LESS:
		return order < 0
	default:
		return true
	}
}
