package snapshot

import (
	"context"
	"fmt"
	"hash/crc32"

	"go.etcd.io/bbolt"
)

// Status is what etcdutl snapshot status reports of a file, with the same JSON names.
type Status struct {
	Hash      uint32 `json:"hash"`
	Revision  int64  `json:"revision"`
	TotalKey  int    `json:"totalKey"`
	TotalSize int64  `json:"totalSize"`
	// Version is empty for a file from before etcd 3.6.
	Version string `json:"version"`
}

// Status reads every entry, and computes the same hash and counts as etcdutl.
func (f *File) Status(ctx context.Context) (Status, error) {
	s := Status{TotalSize: f.tx.Size()}
	version, err := f.version()
	if err != nil {
		return s, err
	}
	if version != nil {
		s.Version = version.String()
	}
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	live := map[string]struct{}{}
	err = f.tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
		if b == nil {
			return f.damaged(fmt.Errorf("%q is not a bucket", name))
		}
		_, _ = sum.Write(name) // A hash never fails.
		return f.each(string(name), func(key, value []byte) error {
			_, _ = sum.Write(key)
			_, _ = sum.Write(value)
			if string(name) != bucketKeys {
				return nil
			}
			kv, deleted, err := parseVersion(key, value)
			if err != nil {
				return f.damaged(err)
			}
			s.Revision = int64(kv.Modified)
			if deleted {
				delete(live, string(kv.Key))
			} else {
				live[string(kv.Key)] = struct{}{}
			}
			return ctx.Err()
		})
	})
	s.Hash = sum.Sum32()
	s.TotalKey = len(live)
	return s, err
}
