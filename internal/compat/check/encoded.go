package check

import (
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// PartBytes is about the memory that one decoded part of a Txn takes, apart from its keys and
	// value. A part is a compare or an operation.
	PartBytes = 256
	// A Txn within decodedOps is decoded even if it exceeds --max-txn-ops, so that Txn can report
	// the fault that etcd would find first.
	decodedOps = 256
	// maxParts bounds the parts of a Txn at all depths together, which etcd does not. The leader
	// must decode it, and every member apply it, between two heartbeats.
	maxParts = 16384

	// These are the protobuf field numbers of TxnRequest's branches, and of a nested Txn in
	// RequestOp.
	successField   = 2
	failureField   = 3
	nestedTxnField = 4
)

// EncodedTxn estimates how many bytes a Txn gains when it is decoded. It counts a malformed one as
// far as a decoder would get. It refuses one that is too long or too deep to be worth decoding,
// even if Txn would have found another fault first.
func EncodedTxn(txn []byte, maxOps int) (size int64, err error) {
	parts, fits := countParts(txn, max(maxOps, decodedOps), protowire.DefaultRecursionLimit)
	if !fits || parts > max(maxParts, 3*int64(maxOps)) {
		return 0, rpctypes.ErrGRPCTooManyOps
	}
	return PartBytes * parts, nil
}

// countParts counts an encoded Txn's parts at all depths. It uses up the allowance as
// checkStructure does, and fits is false if that or the depth runs out.
func countParts(txn []byte, allowance, depth int) (parts int64, fits bool) {
	var lengths [failureField + 1]int
	for field, _, rest := nextMessage(txn); field != 0; field, _, rest = nextMessage(rest) {
		if field <= failureField {
			parts = parts + 1
			lengths[field] = lengths[field] + 1
			if lengths[field] > allowance || depth == 0 {
				return 0, false
			}
		}
	}
	allowance -= slices.Max(lengths[:])
	for field, op, rest := nextMessage(txn); field != 0; field, op, rest = nextMessage(rest) {
		for isOperation := field == successField || field == failureField; isOperation && field != 0; {
			var request []byte
			field, request, op = nextMessage(op)
			if field != nestedTxnField {
				continue
			}
			inner, fits := countParts(request, allowance, depth-1)
			if !fits {
				return 0, false
			}
			parts += inner
		}
	}
	return parts, true
}

// nextMessage returns the next length-delimited field of an encoded message, and the data after it.
// field is zero if there is none.
func nextMessage(data []byte) (field protowire.Number, body, rest []byte) {
	for {
		field, kind, n := protowire.ConsumeTag(data)
		if n < 0 {
			return 0, nil, nil
		}
		size := protowire.ConsumeFieldValue(field, kind, data[n:])
		if size < 0 {
			return 0, nil, nil
		}
		if kind == protowire.BytesType {
			body, _ = protowire.ConsumeBytes(data[n:])
			return field, body, data[n+size:]
		}
		data = data[n+size:]
	}
}
