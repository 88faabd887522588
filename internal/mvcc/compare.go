package mvcc

import (
	"bytes"
	"cmp"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// holds reports whether every compare is true of the snapshot.
func (s Snapshot) holds(compares []*pb.Compare) (bool, error) {
	for _, c := range compares {
		// A missing key has zero for its numbers, but no value at all.
		ok := c.Target != pb.Compare_VALUE && satisfies(&KeyValue{}, c)
		err := s.visit(SpanOf(c.Key, c.RangeEnd), s.Revision, detailFor(c), func(kv KeyValue) (int64, bool) {
			ok = satisfies(&kv, c)
			return 0, ok
		})
		if err != nil || !ok {
			return false, err
		}
	}
	return true, nil
}

func detailFor(c *pb.Compare) Detail { return c.Target == pb.Compare_VALUE }

// satisfies follows etcd for unknown enum values: such a target compares as
// equal, and such a result holds.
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
