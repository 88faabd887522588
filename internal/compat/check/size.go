package check

import (
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/encoding/protowire"
)

// Size applies --max-request-bytes to a write whose encoding has so many bytes, exactly as an etcd
// member with this ID would. etcd measures the log entry that it would propose: an
// InternalRaftRequest that holds the request, and a header with a request ID.
func Size(encoded int, member uint64, maxBytes int) error {
	const (
		headerField  = 100
		idField      = 1
		requestField = 4 // This is Put's number. Every write's tag has the same length.
	)
	// etcd's request ID is the low 16 bits of the member's ID and then 48 bits of a clock, so the
	// member's ID alone decides how long its varint is.
	id := member<<48 | (1<<48 - 1)
	header := protowire.SizeTag(idField) + protowire.SizeVarint(id)
	entry := protowire.SizeTag(headerField) + protowire.SizeBytes(header) +
		protowire.SizeTag(requestField) + protowire.SizeBytes(encoded)
	if entry > maxBytes {
		return rpctypes.ErrGRPCRequestTooLarge
	}
	return nil
}
