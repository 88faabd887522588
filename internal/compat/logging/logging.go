// Package logging makes log/slog write lines that tools made for etcd's log can read: JSON with
// etcd's field names, level names and time format. It also opens the outputs that etcd's flags can
// name.
package logging

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path"
	"strconv"
	"strings"
)

// LevelFatal is the level of the line that says why the process exits. Logging at it does not
// itself exit.
const LevelFatal = slog.LevelError + 12

// levels gives etcd's name for each level, in ascending order.
var levels = []struct {
	name  string
	level slog.Level
}{
	{"debug", slog.LevelDebug},
	{"info", slog.LevelInfo},
	{"warn", slog.LevelWarn},
	{"error", slog.LevelError},
	{"dpanic", slog.LevelError + 4},
	{"panic", slog.LevelError + 8},
	{"fatal", LevelFatal},
}

// ParseLevel reads a level's name.
func ParseLevel(name string) (slog.Level, error) {
	// etcd accepts these two names as well.
	name = cmp.Or(map[string]string{"warning": "warn", "dpanic": "panic"}[strings.ToLower(name)], name)
	for _, l := range levels {
		if strings.EqualFold(name, l.name) {
			return l.level, nil
		}
	}
	return 0, errors.New("use debug, info, warn, error, panic or fatal")
}

func levelName(level slog.Level) string {
	name := levels[0].name
	for _, l := range levels {
		if level >= l.level {
			name = l.name
		}
	}
	return name
}

// New returns a logger that writes what is at level or above to w.
func New(w io.Writer, level slog.Level) *slog.Logger {
	return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{AddSource: true, Level: level, ReplaceAttr: etcdAttr}))
}

// etcdAttr rewrites one of slog's attributes as etcd's logger would write it.
func etcdAttr(groups []string, a slog.Attr) slog.Attr {
	if len(groups) == 0 && a.Key == slog.TimeKey && a.Value.Kind() == slog.KindTime {
		return slog.String("ts", a.Value.Time().Format("2006-01-02T15:04:05.000000Z0700"))
	}
	switch v := a.Value.Any().(type) {
	case slog.Level:
		return slog.String(a.Key, levelName(v))
	case *slog.Source:
		if v.File == "" {
			return slog.Attr{}
		}
		return slog.String("caller", path.Join(path.Base(path.Dir(v.File)), path.Base(v.File))+":"+strconv.Itoa(v.Line))
	case fmt.Stringer:
		// JSON would otherwise show durations and IDs as bare numbers. IDs must be in hexadecimal,
		// as etcdctl prints them.
		return slog.String(a.Key, fmt.Sprint(v))
	}
	return a
}
