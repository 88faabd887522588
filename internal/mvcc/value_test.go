package mvcc

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/wire"
	"github.com/hmetcd/hmetcd/internal/wire/wiretest"
)

func noise(r *rand.Rand, size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(r.Uint32())
	}
	return data
}

func encoded(v Value) []byte {
	var w wire.Writer
	(&KeyValue{Key: []byte("k"), Value: v, Created: 2, Modified: 3, Version: 2, Lease: -1}).Encode(&w)
	return w
}

func decodeValue(data []byte) (Value, error) {
	r := wire.NewReader(data)
	kv := DecodeKeyValue(r)
	return kv.Value, r.Finish()
}

func TestAValueKeepsItsBytesAndItsSizeInEveryForm(t *testing.T) {
	eachSeed(t, 200, func(t *testing.T, r *rand.Rand) {
		plain := append(noise(r, r.IntN(pick(r, 1, 200, 5000))), make([]byte, r.IntN(pick(r, 1, 200, 5000)))...)
		compressed := Compress(plain)
		// The next compression uses the same buffer, and must leave this value alone.
		Compress(bytes.Repeat([]byte("other"), 1000))
		if compressed.IsCompressed() {
			expect.Equal(t, "an eighth is saved", compressed.StoredSize() <= len(plain)-len(plain)/8, true)
		}
		for _, v := range []Value{PlainValue(plain), compressed} {
			decoded := expect.Must(decodeValue(encoded(v)))
			expect.Equal(t, "the bytes are the same", bytes.Equal(expect.Must(decoded.Bytes()), plain), true)
			expect.Equal(t, "the size", decoded.Size(), int64(len(plain)))
			expect.Equal(t, "the stored size", decoded.StoredSize(), v.StoredSize())

			leftOut := expect.Must(decodeValue(encoded(v.LeftOut())))
			expect.Equal(t, "the bytes of a value that is left out", len(expect.Must(leftOut.Bytes())), 0)
			expect.Equal(t, "its size", leftOut.Size(), int64(len(plain)))
		}
	})
}

func TestOnlyWhatShrinksIsCompressed(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for name, c := range map[string]struct {
		plain []byte
		want  bool
	}{
		"too short":          {make([]byte, minCompressedBytes-1), false},
		"just long enough":   {make([]byte, minCompressedBytes), true},
		"too long":           {make([]byte, maxCompressedBytes+1), false},
		"random":             {noise(r, 16<<10), false},
		"a sixteenth saved":  {append(make([]byte, 1<<10), noise(r, 15<<10)...), false},
		"a quarter is saved": {append(make([]byte, 4<<10), noise(r, 12<<10)...), true},
	} {
		expect.Equal(t, name, Compress(c.plain).IsCompressed(), c.want)
	}
}

// claiming returns a few bytes that start as a compressed block of some size does.
func claiming(size uint64) []byte { return append(binary.AppendUvarint(nil, size), 0, 'x') }

// Only Bytes allocates, and no decoder returns a value to call it on.
func TestACompressedValueThatClaimsAHugeSizeIsRefusedBeforeAllocating(t *testing.T) {
	for name, v := range map[string]Value{
		"both claim too much":          {claiming(maxCompressedBytes + 1), maxCompressedBytes + 1},
		"both claim gigabytes":         {claiming(3 << 30), 3 << 30},
		"only the block claims it":     {claiming(3 << 30), 200},
		"only the size claims it":      {claiming(200), 1 << 40},
		"the block has no length":      {[]byte{0xff}, 200},
		"the size is below the stored": {[]byte("plain"), 4},
		"the size is negative":         {nil, -1},
	} {
		t.Run(name, func(t *testing.T) {
			decoded, err := decodeValue(encoded(v))
			expect.Error(t, err, wire.ErrMalformed)
			expect.Equal(t, "the size that a careless caller would find", decoded.Size(), 0)

			store, _ := newStore(t)
			// The simulated engine returns the value of an even revision with its version, and the other on Load.
			for rev := Revision(2); rev <= 3; rev++ {
				storeWrites(t, store, FirstGeneration, []Write{{KeyValue: KeyValue{Key: []byte("k"), Value: v, Modified: rev, Version: 1}}})
				_, _, err = store.Get(FirstGeneration, []byte("k"), rev, WithValues)
				expect.Error(t, err, wire.ErrMalformed)
			}
		})
	}
}

func TestABlockThatEndsEarlyIsAnErrorAndNotAShortValue(t *testing.T) {
	v := expect.Must(decodeValue(encoded(Value{claiming(200), 200})))
	_, err := v.Bytes()
	expect.Error(t, err, wire.ErrMalformed)
}

// expandSmall panics if a value expands to another size than it has. It passes over one
// that may rightly take more memory than wiretest allows.
func expandSmall(v Value) error {
	if v.Size() > 1<<20 {
		return nil
	}
	plain, err := v.Bytes()
	if err == nil && int64(len(plain)) != v.expandedSize() {
		panic("a value has expanded to another size")
	}
	return err
}

func FuzzKeyValue(f *testing.F) {
	wiretest.Fuzz(f, func(data []byte) error {
		v, err := decodeValue(data)
		if err != nil {
			return err
		}
		return expandSmall(v)
	}, encoded(Value{}), encoded(PlainValue([]byte("v"))), encoded(Value{size: 9}), encoded(Compress([]byte(longValues[0]))))
}
