package logging

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
	"gopkg.in/natefinch/lumberjack.v2"
)

const journalOutput = "systemd/journal"

// Options says where a log goes and how it looks.
type Options struct {
	// Console chooses the format for people: a line has its time, level, caller and message,
	// separated by tabs, and then its other fields in JSON.
	Console bool
	// Outputs may hold stderr, default (which means stderr), stdout, systemd/journal and paths. An
	// empty list means stderr.
	Outputs []string
	// Rotation, if not nil, applies to the files.
	Rotation *Rotation
}

// Rotation says when a log file is rotated and how long old files are kept. MaxSize is in MiB and
// MaxAge in days, as in etcd's --log-rotation-config-json.
type Rotation struct {
	MaxSize, MaxAge, MaxBackups int
	LocalTime, Compress         bool
}

// ParseRotation reads a Rotation from JSON.
func ParseRotation(text string) (r Rotation, err error) {
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return r, err
	}
	if min(r.MaxSize, r.MaxAge, r.MaxBackups) < 0 {
		return r, errors.New("use no negative numbers")
	}
	strict := json.NewDecoder(strings.NewReader(text))
	strict.DisallowUnknownFields()
	if err := strict.Decode(new(Rotation)); err != nil {
		return r, fmt.Errorf("%w (%w)", ErrUnknownField, err)
	}
	return r, nil
}

// ErrUnknownField says that the JSON has a field that Rotation lacks. ParseRotation still returns
// the fields that it knows.
var ErrUnknownField = errors.New("use only maxsize, maxage, maxbackups, localtime and compress")

// targets returns the outputs without repeats, and with "default" resolved.
func (o Options) targets() (all []string) {
	for _, name := range o.Outputs {
		if name == "default" {
			name = "stderr"
		}
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	if len(all) == 0 {
		return []string{"stderr"}
	}
	return all
}

// Files returns the outputs that are paths.
func (o Options) Files() []string {
	return slices.DeleteFunc(o.targets(), func(name string) bool { return name == "stderr" || name == "stdout" || name == journalOutput })
}

// OnStderr reports whether standard error is among the outputs.
func (o Options) OnStderr() bool { return slices.Contains(o.targets(), "stderr") }

// Open returns a logger for the rest of the process's life. Nothing is buffered, so there is nothing to close.
func Open(o Options, level slog.Level) (*slog.Logger, error) {
	out := &fanOut{console: o.Console}
	for _, name := range o.targets() {
		switch name {
		case "stderr":
			out.writers = append(out.writers, os.Stderr)
		case "stdout":
			out.writers = append(out.writers, os.Stdout)
		case journalOutput:
			out.journal = journal.Enabled()
			if !out.journal {
				return nil, errors.New("--log-outputs names systemd/journal, and no journal is listening")
			}
		default:
			w, err := openFile(name, o.Rotation)
			if err != nil {
				return nil, fmt.Errorf("cannot %w; change --log-outputs", err)
			}
			out.writers = append(out.writers, w)
		}
	}
	return New(out, level), nil
}

func openFile(path string, r *Rotation) (io.Writer, error) {
	if r == nil {
		return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	}
	w := &lumberjack.Logger{Filename: path, MaxSize: r.MaxSize, MaxAge: r.MaxAge, MaxBackups: r.MaxBackups, LocalTime: r.LocalTime, Compress: r.Compress}
	// lumberjack opens the file at the first write. An empty write makes a bad path fail now.
	if _, err := w.Write(nil); err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	return w, nil
}
