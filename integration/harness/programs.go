package harness

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

const (
	etcdPackage    = "go.etcd.io/etcd/server/v3"
	etcdutlPackage = "go.etcd.io/etcd/etcdutl/v3"
	etcdctlPackage = "go.etcd.io/etcd/etcdctl/v3"
)

// Program is the path of an executable.
type Program string

var (
	etcd    = sync.OnceValues(func() (string, error) { return tool(etcdPackage) })
	etcdctl = sync.OnceValues(func() (string, error) { return tool(etcdctlPackage) })
	etcdutl = sync.OnceValues(func() (string, error) { return tool(etcdutlPackage) })
	subject = sync.OnceValues(buildSubject)

	// buildDir holds the binary that buildSubject made, if it made one.
	buildDir string
)

// Subject returns the server under test: HMETCD_BINARY if that is set, or else a build of
// cmd/hmetcd, made once.
func Subject(t T) Program { return find(t, subject) }

// Etcd returns the etcd that go.mod pins.
func Etcd(t T) Program { return find(t, etcd) }

// Etcdctl returns the etcdctl that go.mod pins.
func Etcdctl(t T) Program { return find(t, etcdctl) }

// Etcdutl returns the etcdutl that go.mod pins.
func Etcdutl(t T) Program { return find(t, etcdutl) }

// IsEtcd reports whether the program is etcd's own server, which can stand in as the subject.
func (p Program) IsEtcd() bool {
	info, err := buildinfo.ReadFile(string(p))
	return err == nil && info.Path == etcdPackage
}

// RemoveBuild deletes the binary that Subject built.
func RemoveBuild() {
	_ = os.RemoveAll(buildDir)
}

func find(t T, locate func() (string, error)) Program {
	t.Helper()
	path, err := locate()
	Check(t, "getting a program to run", err)
	return Program(path)
}

func buildSubject() (string, error) {
	if path := os.Getenv("HMETCD_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	module, err := moduleDir()
	if err != nil {
		return "", err
	}
	if buildDir, err = os.MkdirTemp("", "hmetcd-build-"); err != nil {
		return "", err
	}
	path := filepath.Join(buildDir, "hmetcd")
	_, err = goCommand(filepath.Dir(module), "build", "-o", path, "./cmd/hmetcd")
	return path, err
}

// moduleDir finds the integration module, also from a module that imports it.
func moduleDir() (string, error) {
	return goCommand("", "list", "-m", "-f", "{{.Dir}}", "github.com/hmetcd/hmetcd/integration")
}

func tool(name string) (string, error) {
	module, err := moduleDir()
	if err != nil {
		return "", err
	}
	return goCommand(module, "tool", "-n", name)
}

func goCommand(dir string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
