package logging

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/coreos/go-systemd/v22/journal"
)

// lines takes one line of JSON at each Write, and gives it to every output, whichever of them fail.
type lines struct {
	console, journal bool
	writers          []io.Writer
}

func (l *lines) Write(line []byte) (n int, err error) {
	n = len(line)
	var r record
	if l.console || l.journal {
		r = split(line)
	}
	if l.console {
		line = r.console()
	}
	for _, w := range l.writers {
		_, failed := w.Write(line)
		err = errors.Join(err, failed)
	}
	if l.journal {
		err = errors.Join(err, journal.Send(strings.TrimSuffix(string(line), "\n"), r.priority(), map[string]string{"SYSLOG_IDENTIFIER": "etcd"}))
	}
	return n, err
}

// record is a line, with the fields after its message still in JSON.
type record struct {
	ts, level, caller, msg string
	fields                 []byte
}

// split relies on slog's order, in which the message is the last of its own fields, and all of them are strings.
func split(line []byte) (r record) {
	own := map[string]*string{"ts": &r.ts, "level": &r.level, "caller": &r.caller, "msg": &r.msg}
	decoder := json.NewDecoder(bytes.NewReader(line))
	_, err := decoder.Token()
	for key := json.Token(nil); err == nil && key != "msg"; {
		if key, err = decoder.Token(); err == nil {
			err = decoder.Decode(own[fmt.Sprint(key)])
		}
	}
	if rest, ok := bytes.CutPrefix(line[decoder.InputOffset():], []byte(",")); ok {
		r.fields = bytes.TrimSpace(rest)
	}
	return r
}

func (r record) console() []byte {
	if strings.ContainsFunc(r.msg, unicode.IsControl) {
		r.msg = strconv.Quote(r.msg)
	}
	line := fmt.Appendf(nil, "%s\t%s\t%s\t%s", r.ts, r.level, r.caller, r.msg)
	if len(r.fields) > 0 {
		line = fmt.Appendf(line, "\t{%s", r.fields)
	}
	return append(line, '\n')
}

func (r record) priority() journal.Priority {
	switch r.level {
	case "debug":
		return journal.PriDebug
	case "info":
		return journal.PriInfo
	case "warn":
		return journal.PriWarning
	case "error":
		return journal.PriErr
	}
	return journal.PriCrit
}
