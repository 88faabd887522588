package wire

import (
	"bytes"
	"errors"
	"math"
	"testing"
)

func TestEncodingIsStable(t *testing.T) {
	var w Writer
	w.Byte(7)
	w.Bool(true)
	w.Uint(300)
	w.Int(-2)
	w.Bytes(nil)
	w.Text("hi")
	if want := []byte{7, 1, 0xac, 2, 3, 0, 2, 'h', 'i'}; !bytes.Equal(w, want) {
		t.Errorf("got %x, want %x", w, want)
	}
}

func FuzzRoundTrip(f *testing.F) {
	f.Add(byte(0), false, uint64(0), int64(0), []byte{}, "")
	f.Add(byte(255), true, uint64(math.MaxUint64), int64(math.MinInt64), make([]byte, 200), "text")
	f.Fuzz(func(t *testing.T, b byte, flag bool, u uint64, i int64, data []byte, text string) {
		var w Writer
		w.Byte(b)
		w.Bool(flag)
		w.Uint(u)
		w.Int(i)
		w.Bytes(data)
		w.Text(text)
		read := func(input []byte) (same bool, err error) {
			r := NewReader(input)
			gotB, gotFlag, gotU, gotI, gotData, gotText := r.Byte(), r.Bool(), r.Uint(), r.Int(), r.Bytes(), r.Text()
			return gotB == b && gotFlag == flag && gotU == u && gotI == i && bytes.Equal(gotData, data) && gotText == text, r.Finish()
		}
		if same, err := read(w); !same || err != nil {
			t.Fatalf("same: %v, error: %v", same, err)
		}
		for n := range w {
			if _, err := read(w[:n]); !errors.Is(err, ErrMalformed) {
				t.Fatalf("%d of %d bytes: %v", n, len(w), err)
			}
		}
		if _, err := read(append(w, 0)); !errors.Is(err, ErrMalformed) {
			t.Fatalf("a byte too many: %v", err)
		}
	})
}

func TestBadValuesFailForGood(t *testing.T) {
	overflow := append(bytes.Repeat([]byte{0xff}, 10), 1, 1)
	for name, c := range map[string]struct {
		input  []byte
		isZero func(*Reader) bool
	}{
		"bool":  {[]byte{2, 1}, func(r *Reader) bool { return !r.Bool() }},
		"uint":  {overflow, func(r *Reader) bool { return r.Uint() == 0 }},
		"int":   {overflow, func(r *Reader) bool { return r.Int() == 0 }},
		"count": {[]byte{2, 1}, func(r *Reader) bool { return r.Count() == 0 }},
		"bytes": {overflow[1:], func(r *Reader) bool { return r.Bytes() == nil }},
	} {
		r := NewReader(c.input)
		if !c.isZero(r) || r.More() || r.Byte() != 0 || r.Rest() != nil || r.Finish() == nil {
			t.Errorf("%s: the reader went on", name)
		}
	}
}

func TestBytesAliasTheInputButCannotGrowIntoIt(t *testing.T) {
	input := []byte{1, 'a', 0, 'z'}
	r := NewReader(input)
	if got := r.Bytes(); &got[0] != &input[1] || cap(got) != 1 {
		t.Errorf("got a copy, or capacity %d", cap(got))
	}
	if r.Bytes() != nil || string(r.Rest()) != "z" || r.Finish() != nil {
		t.Error("the rest was misread")
	}
}
