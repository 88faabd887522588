package check

import (
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// PartBytes is about the memory of a decoded compare or operation, beside its keys and value.
	PartBytes = 256
	// A Txn that this many operations would allow is decoded even if it has too many, so that its first fault is the one reported.
	decodedOps = 256
	// maxParts bounds a Txn at all depths together, which etcd does not. Its
	// leader decodes it, and every member applies it, between two heartbeats.
	maxParts = 16384

	// Fields of TxnRequest, and of RequestOp.
	successField, failureField = 2, 3
	nestedTxnField             = 4
)

// EncodedTxn estimates how much a Txn grows when it is decoded, and counts a
// malformed one as far as a decoder would get. It refuses one that is too long or
// too deep to be worth decoding, even if Txn would meet another fault first.
func EncodedTxn(txn []byte, maxOps int) (size int64, err error) {
	parts, fits := countParts(txn, max(maxOps, decodedOps), protowire.DefaultRecursionLimit)
	if !fits || parts > max(maxParts, 3*int64(maxOps)) {
		return 0, rpctypes.ErrGRPCTooManyOps
	}
	return PartBytes * parts, nil
}

// countParts spends the allowance as shape does.
func countParts(txn []byte, allowance, depth int) (parts int64, fits bool) {
	var lengths [failureField + 1]int
	for field, _, rest := nextMessage(txn); field != 0; field, _, rest = nextMessage(rest) {
		if field <= failureField {
			if parts, lengths[field] = parts+1, lengths[field]+1; lengths[field] > allowance || depth == 0 {
				return 0, false
			}
		}
	}
	allowance -= slices.Max(lengths[:])
	for field, op, rest := nextMessage(txn); field != 0; field, op, rest = nextMessage(rest) {
		for isOperation := field == successField || field == failureField; isOperation && field != 0; {
			var request []byte
			if field, request, op = nextMessage(op); field != nestedTxnField {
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

// nextMessage returns the next field that has a length, or zero if there is none.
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
