package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// releasedCommit is the release of format 1 and peer protocol 1.
const releasedCommit = "564e06d578a71c6e7e99d982d486ac5d2c2b811d"

var released = sync.OnceValues(buildReleased)

// Released returns the oldest build from which users may upgrade. It is built from the clone's
// history, once, and kept under bin/.
func Released(t T) Program { return find(t, released) }

func buildReleased() (string, error) {
	module, err := moduleDir()
	if err != nil {
		return "", err
	}
	root := filepath.Dir(module)
	path := filepath.Join(root, "bin", "hmetcd-"+releasedCommit[:7])
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	source, err := os.MkdirTemp("", "hmetcd-released-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(source) }()
	archive := filepath.Join(source, "source.tar")
	if out, err := exec.Command("git", "-C", root, "archive", "--output", archive, releasedCommit).CombinedOutput(); err != nil {
		return "", fmt.Errorf("this test builds commit %.7s, so it needs git and a clone with the whole history "+
			"(in a shallow one, run git fetch --unshallow): git archive: %w\n%s", releasedCommit, err, out)
	}
	if out, err := exec.Command("tar", "-xf", archive, "-C", source).CombinedOutput(); err != nil {
		return "", fmt.Errorf("unpacking commit %.7s: %w\n%s", releasedCommit, err, out)
	}
	// Another test process must not find half of the file.
	draft := fmt.Sprint(path, ".", os.Getpid())
	if _, err := goCommand(source, "build", "-buildvcs=false", "-o", draft, "./cmd/hmetcd"); err != nil {
		return "", err
	}
	return path, os.Rename(draft, path)
}

// Use makes the node's next starts run another program.
func (m *Member) Use(program Program) { m.program = program }

// Use makes the cluster's commands, and the nodes that it configures from now on, run another program.
func (c *Cluster) Use(program Program) { c.program = program }
