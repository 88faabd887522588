package logging

import (
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func open(t *testing.T, o Options) *slog.Logger {
	t.Helper()
	log, err := Open(o, slog.LevelInfo)
	if err != nil {
		t.Fatal(err)
	}
	return log
}

func TestConsoleLinesGoToEveryFileOnce(t *testing.T) {
	a, b := filepath.Join(t.TempDir(), "a"), filepath.Join(t.TempDir(), "b")
	o := Options{Console: true, Outputs: []string{a, b, a}}
	open(t, o).With("msg", "x").Warn("slow", "key", "a\nb")
	open(t, o).Info("two\nlines")

	const start = `\d{4}-\S+\t%s\tlogging/outputs_test.go:\d+\t`
	want := regexp.MustCompile(`^` + strings.Replace(start, "%s", "warn", 1) + `slow\t\{"msg":"x","key":"a\\nb"\}\n` +
		strings.Replace(start, "%s", "info", 1) + `"two\\nlines"\n$`)
	for _, path := range []string{a, b} {
		if got, err := os.ReadFile(path); err != nil || !want.Match(got) {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func TestRotation(t *testing.T) {
	rotation, err := ParseRotation(`{"maxsize": 1}`)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	log := open(t, Options{Outputs: []string{filepath.Join(dir, "etcd.log")}, Rotation: &rotation})
	for range 3 {
		log.Info(strings.Repeat("x", 400<<10))
	}
	if files, err := os.ReadDir(dir); err != nil || len(files) != 2 {
		t.Errorf("got %v, %v", files, err)
	}
}

func TestABadPathShowsAtOnce(t *testing.T) {
	for _, rotation := range []*Rotation{nil, {}} {
		_, err := Open(Options{Outputs: []string{filepath.Join(os.DevNull, "log")}, Rotation: rotation}, slog.LevelInfo)
		if err == nil || !strings.Contains(err.Error(), "--log-outputs") {
			t.Errorf("got %v", err)
		}
	}
}
