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

// fanOut is the writer behind the logger. Each Write takes one line of JSON, converts it to the
// console format if that is wanted, and passes it to every output, even if some fail.
type fanOut struct {
	// journal says that systemd's journal is an output too.
	console, journal bool
	writers          []io.Writer
}

func (l *fanOut) Write(line []byte) (n int, err error) {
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

// record is a log line split into its standard fields. The fields after the message are still in
// JSON, without the opening brace.
type record struct {
	ts, level, caller, msg string
	fields                 []byte
}

// split parses a line of slog's JSON. It relies on slog writing its own fields first, all as
// strings, with the message last among them.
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
