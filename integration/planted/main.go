// Command planted shows that the tests can fail. It plants one bug at a time, through an overlay
// that leaves the source as it is, and requires the tests to catch each.
//
// An argument picks the bugs whose names contain it.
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
	"slices"
	"strings"
)

var failedTest = regexp.MustCompile(`(?m)^--- FAIL: (\S+)`)

func main() {
	wanted := strings.Join(os.Args[1:], " ")
	picked := slices.DeleteFunc(slices.Clone(bugs), func(b bug) bool { return !strings.Contains(b.name, wanted) })
	if len(picked) == 0 {
		fmt.Printf("no bug's name contains %q\n", wanted)
		os.Exit(2)
	}
	status := 0
	for _, b := range picked {
		if catcher, err := plant(b); err != nil {
			fmt.Printf("MISSED  %s: %v\n", b.name, err)
			status = 1
		} else {
			fmt.Printf("caught  %s: %s\n", b.name, catcher)
		}
	}
	os.Exit(status)
}

// plant returns the test or the check that caught the bug.
func plant(b bug) (catcher string, err error) {
	root, err := filepath.Abs("..")
	if err != nil {
		return "", err
	}
	source, err := b.apply(root)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "planted-")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	planted, overlay := filepath.Join(dir, "planted.go"), filepath.Join(dir, "overlay.json")
	mapping, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(root, b.file): planted}})
	err = errors.Join(err, os.WriteFile(overlay, mapping, 0o600), os.WriteFile(planted, []byte(source), 0o600))
	if err != nil {
		return "", err
	}
	if b.robustnessCheck != "" {
		return runRobustness(b, root, overlay, dir)
	}
	return runTests(b, root, overlay)
}

// apply returns the bug's file with the edit made. The old text must occur exactly once.
func (b bug) apply(root string) (string, error) {
	source, err := os.ReadFile(filepath.Join(root, b.file))
	if err != nil {
		return "", fmt.Errorf("%w: bring the bug up to date", err)
	}
	if n := strings.Count(string(source), b.old); n != 1 {
		return "", fmt.Errorf("%s has %q %d times: bring the bug up to date", b.file, b.old, n)
	}
	return strings.Replace(string(source), b.old, b.new, 1), nil
}

// runTests returns the first test that failed.
func runTests(b bug, root, overlay string) (string, error) {
	output, _ := goCommand(root, "test", "-overlay", overlay, "-vet=off", "-failfast", "-run", b.tests, b.pkg).CombinedOutput()
	if failure := failedTest.FindSubmatch(output); failure != nil {
		return string(failure[1]), nil
	}
	return "", fmt.Errorf("no test failed: %.500s", output)
}

// runRobustness builds a server with the bug in dir. Only the verdict of the named check counts,
// and no other failure of the suite.
func runRobustness(b bug, root, overlay, dir string) (string, error) {
	server := filepath.Join(dir, "hmetcd")
	if output, err := goCommand(root, "build", "-overlay", overlay, "-o", server, "./cmd/hmetcd").CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the server: %w: %.500s", err, output)
	}
	suite := goCommand(filepath.Join(root, "integration", "conformance"), "test", "-count=1", "-timeout=0", "-vet=off", "-run", "^TestRobustness$", "./robustness")
	// The report and the logs of the expected failure are removed with dir.
	suite.Env = append(os.Environ(), "HMETCD_BINARY="+server, "HMETCD_DURATION=0", "TMPDIR="+dir)
	output, _ := suite.CombinedOutput()
	if verdict := regexp.MustCompile("etcd's " + b.robustnessCheck + " check reports Failure.*").Find(output); verdict != nil {
		return string(verdict), nil
	}
	return "", fmt.Errorf("etcd's %s check reported no failure: %.2000s", b.robustnessCheck, output)
}

func goCommand(dir string, args ...string) *exec.Cmd {
	return exec.CommandContext(context.Background(), "go", append([]string{"-C", dir}, args...)...)
}
