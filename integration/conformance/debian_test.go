//go:build linux

package conformance

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hmetcd/hmetcd/integration/harness"
)

// unpack returns a directory, which every user may read, with the files of packages that fetch-debs got.
func unpack(t *testing.T, name string) string {
	root := publicDir(t)
	packages, err := filepath.Glob(filepath.Join(installed(t, name), "*.deb"))
	harness.Check(t, "listing the packages", err)
	for _, file := range packages {
		output(t, harness.Program("dpkg-deb").Command("--extract", file, root))
	}
	return root
}

// publicDir is like t.TempDir, whose parent only its owner may enter.
func publicDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "hmetcd-public-") //nolint:usetesting // See above.
	harness.Check(t, "making a directory", err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	harness.Check(t, "opening a directory to all", os.Chmod(dir, 0o755))
	return dir
}

// only returns the one path that matches a pattern.
func only(t *testing.T, pattern string) string {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	if len(paths) != 1 {
		t.Fatalf("%s matches %q, want one path", pattern, paths)
	}
	return paths[0]
}
