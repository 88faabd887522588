// Package pods generates values that resemble Kubernetes' pods in protobuf. A pod is a copy of its
// application's template with the blanks filled in, which takes a few microseconds. It depends only
// on its number and its version, so a benchmark can check what it reads back without storing it.
//
// The integration module compiles these files too, through symbolic links, so they may import only
// what both modules require.
package pods

import (
	"math/rand/v2"
	"sync"
)

// MeanBytes is about the mean size of a pod.
const MeanBytes = 12_000

const (
	applications = 256
	// suffixAlphabet holds the characters that Kubernetes ends a generated name with.
	suffixAlphabet = "bcdfghjklmnpqrstvwxz2456789"
	// suffixStride has no factor in common with the alphabet's length, so multiplying by it gives
	// each of an application's first 14 million pods a different suffix.
	suffixStride = 8_868_113
	tenants      = 40
)

var templates = sync.OnceValue(func() []template {
	all := make([]template, applications)
	for i := range all {
		all[i] = newTemplate(uint64(i))
	}
	return all
})

func templateOf(n int) template { return templates()[n%applications] }

// Key returns "<namespace>/<name>" for pod n. Pods with consecutive numbers are far apart in key order.
func Key(n int) string {
	t, suffix, tenant := templateOf(n), suffixOf(n), tenantOf(n)
	return t.team + string(tenant[:]) + "/" + t.replicaSet + "-" + string(suffix[:])
}

// Append appends a version of pod n to dst. The versions of a pod differ as updates of its status would.
func Append(dst []byte, n int, version uint64) []byte {
	var text [textBytes]byte
	suffix, tenant := suffixOf(n), tenantOf(n)
	copy(suffixBlank.in(&text), suffix[:])
	copy(tenantBlank.in(&text), tenant[:])
	var source rand.PCG
	source.Seed(uint64(n), 0)
	fill(podHex.in(&text), hexDigits, &source)
	fill(podDigits.in(&text), smallDigits, &source)
	source.Seed(uint64(n), (version+1)*0x9e3779b97f4a7c15)
	fill(versionHex.in(&text), hexDigits, &source)
	fill(versionDigits.in(&text), smallDigits, &source)

	t, start := templateOf(n), len(dst)
	dst = append(dst, t.bytes...)
	for _, h := range t.holes {
		copy(dst[start+h.offset:], h.in(&text))
	}
	return dst
}

func suffixOf(n int) (suffix [suffixBytes]byte) {
	const base = uint64(len(suffixAlphabet))
	rest := uint64(n/applications)*suffixStride + uint64(n%applications)*7919
	for i := range suffix {
		suffix[i] = suffixAlphabet[rest%base]
		rest /= base
	}
	return suffix
}

func tenantOf(n int) [tenantBytes]byte {
	tenant := n / applications * 7 % tenants
	return [tenantBytes]byte{'0' + byte(tenant/10), '0' + byte(tenant%10)}
}

const (
	hexDigits = "0123456789abcdef"
	// smallDigits are valid at any place in a minute, a second, or the end of an address.
	smallDigits = "0123450123451234"
)

// fill sets each byte of text to one of an alphabet's 16 characters.
func fill(text []byte, alphabet string, source *rand.PCG) {
	var bits uint64
	for i := range text {
		if i%16 == 0 {
			bits = source.Uint64()
		}
		text[i] = alphabet[bits&15]
		bits >>= 4
	}
}
