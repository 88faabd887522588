package display

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestTextIsPrintableAndTellsKeysApart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "-", " ", `"`, `\`, "\t", "\n", "\x1b", "\x00", "\xff", "\x80", "é", "世", "\u202e", "."}
	shown := map[string]string{}
	for range 20000 {
		var key string
		for range random.IntN(1 + random.IntN(80)) {
			key += pieces[random.IntN(len(pieces))]
		}
		got := Text(key)
		if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return !strconv.IsPrint(r) }) || len(got) > 4*maxBytes+2 {
			t.Fatalf("%q is shown as %q", key, got)
		}
		if other, seen := shown[got]; seen && other != key {
			t.Fatalf("%q and %q are both shown as %s", key, other, got)
		}
		shown[got] = key
	}
	if got := Text("/registry/pods/é"); got != "/registry/pods/é" {
		t.Errorf("an ordinary key is shown as %s", got)
	}
}
