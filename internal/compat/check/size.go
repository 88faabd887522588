package check

import (
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/encoding/protowire"
)

// Size applies --max-request-bytes to a write of so many bytes, as etcd's member with this ID
// would. etcd measures the log entry that it would propose: an
// InternalRaftRequest that holds the request and a header with a request ID.
func Size(encoded int, member uint64, maxBytes int) error {
	const (
		headerField  = 100
		idField      = 1
		requestField = 4 // Put's. Every write's tag is as long.
	)
	// A request ID is the member's low 16 bits and then 48 of a clock, so the
	// member alone decides how long its varint is.
	id := member<<48 | (1<<48 - 1)
	header := protowire.SizeTag(idField) + protowire.SizeVarint(id)
	entry := protowire.SizeTag(headerField) + protowire.SizeBytes(header) +
		protowire.SizeTag(requestField) + protowire.SizeBytes(encoded)
	if entry > maxBytes {
		return rpctypes.ErrGRPCRequestTooLarge
	}
	return nil
}
