package pods

import (
	"bytes"
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/encoding/protowire"
)

func TestPodsHaveTheSizeAndEntropyOfRealOnes(t *testing.T) {
	const count = 4 * applications
	var plain, compressed, largest int
	for n := range count {
		pod := Append(nil, n, uint64(n))
		plain += len(pod)
		compressed += len(s2.Encode(nil, pod))
		largest = max(largest, len(pod))
	}
	mean, ratio := float64(plain)/count, float64(plain)/float64(compressed)
	t.Logf("a pod has %.0f bytes on average and %d at most, and S2 shrinks it %.2f times", mean, largest, ratio)
	if math.Abs(mean/MeanBytes-1) > 0.02 || math.Abs(ratio-2.8) > 0.1 {
		t.Errorf("want about %d bytes and 2.8 times", MeanBytes)
	}
	if largest > 15_000 {
		t.Error("a Txn of 100 pods may pass etcd's default limit on a request")
	}
}

func TestAPodDependsOnItsNumberAndVersionAlone(t *testing.T) {
	pod := Append(nil, 7, 1)
	if again := Append([]byte("before"), 7, 1); string(again) != "before"+string(pod) {
		t.Error("the same version came out differently")
	}
	if bytes.Equal(pod, Append(nil, 7, 2)) || bytes.Equal(pod, Append(nil, 7+applications, 1)) {
		t.Error("another version or another pod came out the same")
	}
}

func TestKeysAreDistinct(t *testing.T) {
	seen := map[string]bool{}
	for n := range 200_000 {
		key := Key(n)
		if seen[key] {
			t.Fatalf("pod %d repeats the key %q", n, key)
		}
		seen[key] = true
	}
}

func TestAPodDecodesAndNamesItsKey(t *testing.T) {
	for n := range applications {
		envelope := bytes.TrimPrefix(Append(nil, n, 3), []byte("k8s\x00"))
		metadata := lastField(t, envelope, 2, 1)
		if got := string(lastField(t, metadata, 3)) + "/" + string(lastField(t, metadata, 1)); got != Key(n) || strings.Contains(got, "\x00") {
			t.Fatalf("pod %d is called %q, and its key is %q", n, got, Key(n))
		}
		if fields := lastField(t, metadata, 17, 7, 1); !json.Valid(fields) {
			t.Fatalf("pod %d has managed fields that are not JSON: %s", n, fields)
		}
	}
}

// lastField follows a path of field numbers into a message. Of a repeated field it takes the last.
func lastField(t *testing.T, message []byte, path ...protowire.Number) []byte {
	t.Helper()
	for _, want := range path {
		var found []byte
		for len(message) > 0 {
			tag, _, length := protowire.ConsumeField(message)
			if length < 0 {
				t.Fatal(protowire.ParseError(length))
			}
			if tag == want {
				found, _ = protowire.ConsumeBytes(message[protowire.SizeTag(tag):])
			}
			message = message[length:]
		}
		message = found
	}
	return message
}

func BenchmarkAppend(b *testing.B) {
	pod := Append(nil, 0, 0)
	for n := 0; b.Loop(); n++ {
		pod = Append(pod[:0], n, 0)
	}
}
