package mvcc

import (
	"bytes"
	"cmp"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// detailFor says whether a compare needs the values.
func detailFor(c *pb.Compare) Detail { return c.Target == pb.Compare_VALUE }

// satisfies reports whether a compare is true of one key. It follows etcd for unknown enum
// values: an unknown target compares as equal, and an unknown result is true.
func satisfies(kv *KeyValue, c *pb.Compare) bool {
	var order int
	switch c.Target {
	case pb.Compare_VALUE:
		order = bytes.Compare(kv.Value, c.GetValue())
	case pb.Compare_CREATE:
		order = cmp.Compare(int64(kv.Created), c.GetCreateRevision())
	case pb.Compare_MOD:
		order = cmp.Compare(int64(kv.Modified), c.GetModRevision())
	case pb.Compare_VERSION:
		order = cmp.Compare(kv.Version, c.GetVersion())
	case pb.Compare_LEASE:
		order = cmp.Compare(int64(kv.Lease), c.GetLease())
	}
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
