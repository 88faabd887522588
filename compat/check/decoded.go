package check

import "google.golang.org/protobuf/encoding/protowire"

const (
	// PartBytes is about the memory of a decoded compare or operation, beside its keys and value.
	PartBytes = 256

	// Fields of TxnRequest, and of RequestOp.
	successField, failureField = 2, 3
	nestedTxnField             = 4
)

// DecodedSize estimates how much an encoded Txn grows when it is decoded. It
// allocates nothing, and counts a malformed one as far as a decoder would get.
func DecodedSize(txn []byte) int64 {
	return PartBytes * countParts(txn, protowire.DefaultRecursionLimit/2)
}

func countParts(txn []byte, depth int) (parts int64) {
	for depth > 0 {
		field, part, rest := nextMessage(txn)
		if field == 0 {
			break
		}
		txn, parts = rest, parts+1
		for isOperation := field == successField || field == failureField; isOperation && field != 0; {
			var request []byte
			if field, request, part = nextMessage(part); field == nestedTxnField {
				parts += countParts(request, depth-1)
			}
		}
	}
	return parts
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
