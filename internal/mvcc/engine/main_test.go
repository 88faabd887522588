package engine

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"go.uber.org/goleak"
)

const ownProcess = "ENGINE_TEST_OWN_PROCESS"

func TestMain(m *testing.M) {
	if os.Getenv(ownProcess) != "" {
		os.Exit(m.Run())
	}
	goleak.VerifyTestMain(m)
}

// ranApart runs the test in a process of its own, and is false within that. An engine
// that has failed leaves Badger's goroutines halted until the process ends.
func ranApart(t *testing.T) bool {
	if os.Getenv(ownProcess) != "" {
		return false
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), ownProcess+"=1")
	if output, err := child.CombinedOutput(); err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name()+" ")) {
		t.Errorf("%v\n%s", err, output)
	}
	return true
}
