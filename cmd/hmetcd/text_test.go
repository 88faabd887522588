package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/compat/regionpb"
	"github.com/hmetcd/hmetcd/internal/compat/config"
)

func TestAShellReadsWordsBack(t *testing.T) {
	for _, word := range []string{"s1", "it's $HOME", "a\tb\x1b", "http://[::1]:1", "~", "é*"} {
		if out, err := exec.CommandContext(t.Context(), "bash", "-c", "printf %s "+shellWord(word)).Output(); string(out) != word {
			t.Errorf("%q came back as %q, %v", word, out, err)
		}
	}
}

func TestFindNode(t *testing.T) {
	nodes := []*regionpb.Node{{Id: 0xab, Name: "a"}, {Id: 0xcd, Name: "ef"}, {Id: 0xef, Name: "x"}}
	for text, want := range map[string]uint64{"a": 0xab, "ab": 0xab, "00CD": 0xcd, "x": 0xef, "ef": 0, "b": 0} {
		if got, err := findNode(nodes, text); got.GetId() != want || (err != nil) != (want == 0) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}

func TestAStoreWithAHostNameListensOnEveryAddress(t *testing.T) {
	for list, want := range map[string]string{
		"http://192.0.2.1:1,http://localhost:2":            "http://192.0.2.1:1,http://localhost:2",
		"http://192.0.2.1:1,http://a.example:1,http://b:2": "http://0.0.0.0:1,http://0.0.0.0:2",
	} {
		urls, err := config.AdvertisedURLs(list)
		must(t, err)
		if got := strings.Join(listenable(urls), ","); got != want {
			t.Errorf("%s: got %s", list, got)
		}
	}
}
