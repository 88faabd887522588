// Command planted shows that the tests can fail. It plants one bug at a time, through an overlay
// that leaves the source as it is, and requires the tests to catch each.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

var failedTest = regexp.MustCompile(`(?m)^--- FAIL: (\S+)`)

func main() {
	status := 0
	for _, b := range bugs {
		if test, err := plant(b); err != nil {
			fmt.Printf("MISSED  %s: %v\n", b.name, err)
			status = 1
		} else {
			fmt.Printf("caught  %s: %s\n", b.name, test)
		}
	}
	os.Exit(status)
}

// plant returns the first test that failed.
func plant(b bug) (test string, err error) {
	root, err := filepath.Abs("..")
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, b.file)
	source, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	if n := strings.Count(string(source), b.old); n != 1 {
		return "", fmt.Errorf("%s has %q %d times: bring the bug up to date", b.file, b.old, n)
	}
	dir, err := os.MkdirTemp("", "planted-")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	planted, overlay := filepath.Join(dir, "planted.go"), filepath.Join(dir, "overlay.json")
	mapping, err := json.Marshal(map[string]map[string]string{"Replace": {path: planted}})
	err = errors.Join(err, os.WriteFile(overlay, mapping, 0o600), os.WriteFile(planted, []byte(strings.Replace(string(source), b.old, b.new, 1)), 0o600))
	if err != nil {
		return "", err
	}
	output, _ := exec.CommandContext(context.Background(), "go", "-C", root, "test", "-overlay", overlay, "-vet=off", "-failfast", "-run", b.tests, b.pkg).CombinedOutput()
	if failure := failedTest.FindSubmatch(output); failure != nil {
		return string(failure[1]), nil
	}
	return "", fmt.Errorf("no test failed: %.500s", output)
}
