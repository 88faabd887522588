package main

import (
	"strings"
	"testing"
)

func TestLocalSuggestsTheCommandThatStartedIt(t *testing.T) {
	for path, want := range map[string]string{
		"hmetcd":                              "hmetcd",
		"./bin/hmetcd":                        "./bin/hmetcd",
		"/my tools/hmetcd":                    "'/my tools/hmetcd'",
		"/tmp/go-build123456/b001/exe/hmetcd": "go run ./cmd/hmetcd",
		"/cache/ab/" + strings.Repeat("ab", 32) + "-d/hmetcd": "go run ./cmd/hmetcd",
	} {
		if got := invocation(path); got != want {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}
