package mvcc

// Meter bounds a read. Its error ends the read, which then keeps nothing.
type Meter interface {
	// Use is given the bytes just read, and the change in those that the response holds.
	Use(scanned, held int64) error
}

// An operation of a Txn costs about this, however few keys it finds.
const (
	operationScanned = 4 << 10
	operationHeld    = 256
)

func (s Snapshot) use(scanned, held int64) error {
	if s.Meter == nil {
		return nil
	}
	return s.Meter.Use(scanned, held)
}

// memory is what a version takes in a response, and stands for the work of reading it.
func memory(key, value []byte) int64 { return int64(len(key)+len(value)) + writeOverhead }

// visit is each under the meter. take returns the change in the bytes that it holds, and whether to go on.
func (s Snapshot) visit(span Span, at Revision, detail Detail, take func(KeyValue) (held int64, more bool)) error {
	var refusal error
	err := each(s.Reader, span, at, detail, func(kv KeyValue) bool {
		held, more := take(kv)
		refusal = s.use(memory(kv.Key, kv.Value), held)
		return more && refusal == nil
	})
	if refusal != nil {
		return refusal
	}
	return err
}
