package pods

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// blank is a stretch of the text that Append draws for each pod. A blank has a fixed length, so
// filling it in changes none of protobuf's length prefixes.
type blank struct{ start, length int }

const (
	suffixBytes = 5
	tenantBytes = 2
	hexBytes    = 256
	digitBytes  = 16
	textBytes   = suffixBytes + tenantBytes + 2*(hexBytes+digitBytes)
)

// These divide the text. The last two change with the pod's version, and the others do not.
var (
	suffixBlank   = blank{0, suffixBytes}
	tenantBlank   = suffixBlank.next(tenantBytes)
	podHex        = tenantBlank.next(hexBytes)
	podDigits     = podHex.next(digitBytes)
	versionHex    = podDigits.next(hexBytes)
	versionDigits = versionHex.next(digitBytes)
)

func (b blank) next(length int) blank { return blank{b.start + b.length, length} }

func (b blank) part(offset, length int) blank { return blank{b.start + offset, length} }

func (b blank) in(text *[textBytes]byte) []byte { return text[b.start : b.start+b.length] }

// hole is a place in a fragment where a blank goes.
type hole struct {
	offset int
	blank
}

// fragment is a part of an encoded pod.
type fragment struct {
	bytes []byte
	holes []hole
}

// join concatenates strings, blanks and fragments.
func join(parts ...any) (f fragment) {
	for _, part := range parts {
		switch part := part.(type) {
		case string:
			f.bytes = append(f.bytes, part...)
		case blank:
			f.holes = append(f.holes, hole{len(f.bytes), part})
			f.bytes = append(f.bytes, make([]byte, part.length)...)
		case fragment:
			for _, h := range part.holes {
				f.holes = append(f.holes, hole{len(f.bytes) + h.offset, h.blank})
			}
			f.bytes = append(f.bytes, part.bytes...)
		default:
			panic(fmt.Sprintf("a pod cannot hold a %T", part))
		}
	}
	return f
}

// field encodes a string or a message, whose contents are the joined parts.
func field(tag protowire.Number, parts ...any) fragment {
	contents := join(parts...)
	prefix := protowire.AppendVarint(protowire.AppendTag(nil, tag, protowire.BytesType), uint64(len(contents.bytes)))
	return join(string(prefix), contents)
}

// number encodes an integer or a boolean.
func number(tag protowire.Number, value int) fragment {
	return fragment{bytes: protowire.AppendVarint(protowire.AppendTag(nil, tag, protowire.VarintType), uint64(value))}
}

// pair encodes an entry of a map, or any other message that has a name and then a value.
func pair(tag protowire.Number, name string, value ...any) fragment {
	return field(tag, field(1, name), field(2, value...))
}

// timestamp encodes a time. Its nanoseconds are the first byte of a blank, since a digit is also a valid varint.
func timestamp(tag protowire.Number, seconds int, digit blank) fragment {
	return field(tag, number(1, seconds), string(protowire.AppendTag(nil, 2, protowire.VarintType)), digit.part(0, 1))
}

// uid lays out 32 hexadecimal digits as a UUID.
func uid(hex blank) fragment {
	return join(hex.part(0, 8), "-", hex.part(8, 4), "-", hex.part(12, 4), "-", hex.part(16, 4), "-", hex.part(20, 12))
}
