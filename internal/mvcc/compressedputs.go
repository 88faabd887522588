package mvcc

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/hmetcd/hmetcd/internal/wire"
)

// CompressedPuts goes with a Txn whose puts may hold compressed values. It has the plain size for
// each put that does. It is nil for a Txn as a client sent it.
type CompressedPuts map[*pb.PutRequest]int64

// CompressPuts returns a Txn with the same effect whose values are compressed where that pays.
// It does not change txn, and returns it as it is if nothing shrinks.
func CompressPuts(txn *pb.TxnRequest) (*pb.TxnRequest, CompressedPuts) {
	var puts CompressedPuts
	compressed := puts.compressTxn(txn)
	return compressed, puts
}

func (puts *CompressedPuts) compressTxn(txn *pb.TxnRequest) *pb.TxnRequest {
	before := len(*puts)
	success, failure := puts.compressOps(txn.Success), puts.compressOps(txn.Failure)
	if len(*puts) == before {
		return txn
	}
	return &pb.TxnRequest{Compare: txn.Compare, Success: success, Failure: failure}
}

func (puts *CompressedPuts) compressOps(ops []*pb.RequestOp) []*pb.RequestOp {
	shared := true
	for i, op := range ops {
		if compressed := puts.compressOp(op); compressed != op {
			if shared {
				ops, shared = slices.Clone(ops), false
			}
			ops[i] = compressed
		}
	}
	return ops
}

func (puts *CompressedPuts) compressOp(op *pb.RequestOp) *pb.RequestOp {
	if nested := op.GetRequestTxn(); nested != nil {
		if compressed := puts.compressTxn(nested); compressed != nested {
			return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: compressed}}
		}
	}
	req := op.GetRequestPut()
	v := Compress(req.GetValue())
	if !v.IsCompressed() {
		return op
	}
	req = &pb.PutRequest{Key: req.Key, Value: v.stored, Lease: req.Lease, PrevKv: req.PrevKv, IgnoreValue: req.IgnoreValue, IgnoreLease: req.IgnoreLease}
	puts.add(req, v.size)
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: req}}
}

func (puts *CompressedPuts) add(req *pb.PutRequest, size int64) {
	if *puts == nil {
		*puts = CompressedPuts{}
	}
	(*puts)[req] = size
}

// Value returns the value of one of the Txn's puts.
func (puts CompressedPuts) Value(req *pb.PutRequest) Value {
	if size, compressed := puts[req]; compressed {
		return Value{req.Value, size}
	}
	return PlainValue(req.GetValue())
}

// Saved is how many bytes the compression has saved.
func (puts CompressedPuts) Saved() (bytes int64) {
	for req, size := range puts {
		bytes += size - int64(len(req.Value))
	}
	return bytes
}

// Encode appends a number for each of txn's puts: its plain size if it is compressed, and otherwise zero.
func (puts CompressedPuts) Encode(w *wire.Writer, txn *pb.TxnRequest) {
	for op := range Operations(txn) {
		if req := op.GetRequestPut(); req != nil {
			w.Int(puts[req])
		}
	}
}

// DecodeCompressedPuts reads what CompressedPuts.Encode wrote for txn.
func DecodeCompressedPuts(r *wire.Reader, txn *pb.TxnRequest) (puts CompressedPuts) {
	for op := range Operations(txn) {
		req := op.GetRequestPut()
		if req == nil {
			continue
		}
		size := r.Int()
		if size == 0 {
			continue
		}
		if v, ok := newValue(req.Value, size); !ok || !v.IsCompressed() {
			r.Fail()
		}
		puts.add(req, size)
	}
	return puts
}
