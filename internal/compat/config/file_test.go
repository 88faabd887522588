package config

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"
)

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "etcd.yml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustReadFile(t *testing.T, text string) *Config {
	t.Helper()
	return mustParse(t, "--config-file", writeFile(t, text))
}

const cleanFile = `name: a
data-dir:
wal-dir: ''
quota-backend-bytes: 8589934592
watch-progress-notify-interval: 5000000000
auto-compaction-retention: "1"
enable-pprof: true
listen-peer-urls: https://127.0.0.1:1,https://127.0.0.1:2
log-outputs: [stdout, f]
proxy: 'off'
client-transport-security:
  cert-file:
  auto-tls: false
peer-transport-security:
  cert-file: c
  key-file: k
  client-cert-auth: true
  trusted-ca-file: t
  allowed-cn: [x, y]
socket-options:
  reuse-port: true
`

func TestAFileAsPeopleSaveIt(t *testing.T) {
	want := mustParse(t, strings.Fields(`--name=a --quota-backend-bytes=8589934592 --watch-progress-notify-interval=5s
		--auto-compaction-retention=1h --enable-pprof --listen-peer-urls=https://127.0.0.1:1,https://127.0.0.1:2 --log-outputs=stdout,f
		--peer-cert-file=c --peer-key-file=k --peer-client-cert-auth --peer-trusted-ca-file=t --peer-cert-allowed-cn=x,y --socket-reuse-port`)...)
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cleanFile) }
	notepad, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+with("\n", "\r\n"))))
	for name, text := range map[string]string{
		"clean":               cleanFile,
		"Windows line ends":   with("\n", "\r\n"),
		"old Mac line ends":   with("\n", "\r"),
		"byte-order mark":     "\ufeff" + cleanFile,
		"mark and a comment":  "\ufeff# etcd\r\n" + cleanFile,
		"UTF-16":              string(notepad),
		"trailing comma":      with(":2\n", ":2,\n", "y]", "y,]"),
		"spaces":              with(",", " , ", "\n", "  \n\n"),
		"no last line end":    strings.TrimSpace(cleanFile),
		"document markers":    "---\n" + cleanFile + "---\n",
		"letter case":         with("name:", "Name:", "peer-transport", "PEER-transport", "true", "True", "https", "HTTPS"),
		"yes and no":          with("true", "yes", "false", "no", "'off'", "off"),
		"quoted":              with("true", `"true"`, "8589934592", `"8589934592"`),
		"a template's floats": with("8589934592", "8.589934592e+09", "5000000000", "5e9"),
		"units":               with("5000000000", "5s", `"1"`, "60m"),
		"lists as sequences":  with(" https://127.0.0.1:1,", "\n  - https://127.0.0.1:1\n  - "),
		"lists as text":       with("[", "", "]", ""),
		"folded":              with("urls: ", "urls: >\n  ", ":1,", ":1,\n  ", "name: a", "name: |\n  a"),
		"anchors":             with("enable-pprof: true", "enable-pprof: &on true", "reuse-port: true", "<<: {reuse-port: *on}"),
		"flat":                with("socket-options:\n  ", "socket-"),
	} {
		if got := describe(mustReadFile(t, text), want); got != "" {
			t.Errorf("%s: got %s", name, got)
		}
	}
	for _, empty := range []string{"", "# nothing\n", "---\n", "{}"} {
		if c := mustReadFile(t, empty); describe(c, mustParse(t)) != "" || len(c.Notices) != 1 {
			t.Errorf("%q: got %+v", empty, c)
		}
	}
}

func TestABadFileIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("a: b\n", 100000):             "over 4096 keys",
		"&a {<<: *a}":                                "over 4096 keys",
		"region-replicas: three":                     "whole number",
		"tls-min-version: TLS1.4":                    "TLS1.2 or TLS1.3",
		"peer-client-cert-auth: maybe":               "true or false",
		"peer-cert-allowed-cn: {a: b}":               "one value or a list",
		"\n\nelection-timeout: 1s":                   `etcd.yml:3) "1s": use a whole number`,
		"max-txn-ops: 1.5":                           "whole number",
		"enable-pprof: maybe":                        "true or false",
		"cors: {a: b}":                               "one value or a list",
		"cors: &a [*a]":                              "one value or a list",
		"name: [a, b]":                               "one value",
		"client-transport-security: true":            "key: value",
		"ETCD_NAME=a\nETCD_DATA_DIR=d":               "key: value",
		"name: a\n\tdata-dir: d":                     "line 2 is indented with a tab",
		"name:\u00a0a\ndata-dir: d":                  "line 1 has a no-break space",
		"```yaml\nname: a\n```":                      "line 1 is a Markdown fence",
		"name: " + strings.Repeat("a", maxFileBytes): "over 1 MiB",
	} {
		_, err := parseArgs(t, "--config-file", writeFile(t, text))
		wantRefusal(t, text[:min(len(text), 80)], err, want)
	}
	_, err := parseArgs(t, "--config-file", filepath.Join(t.TempDir(), "missing"))
	wantRefusal(t, "missing", err, "no such file")
	_, err = parseArgs(t, "--config-file", t.TempDir())
	wantRefusal(t, "a directory", err, "is a directory")
}

func TestADamagedFileLoadsOrIsRefusedInOneLine(t *testing.T) {
	const marks = ":-[]{},&*!|>'\"#%@?<\n\t\x00\xff "
	for seed := range uint64(200) {
		r, text := rand.New(rand.NewPCG(seed, 0)), []byte(cleanFile)
		for range 1 + r.IntN(4) {
			text[r.IntN(len(text))] = marks[r.IntN(len(marks))]
		}
		_, err := parseArgs(t, "--config-file", writeFile(t, string(text)))
		if _, ours := errors.AsType[*Error](err); err != nil && (!ours || strings.Contains(err.Error(), "\n")) {
			t.Errorf("seed %d: got %q", seed, err)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(cleanFile)
	f.Add("a: &a [*a]\nname: *a\n")
	f.Fuzz(func(t *testing.T, text string) {
		_, err := parseArgs(t, "--config-file", writeFile(t, text))
		if _, ours := errors.AsType[*Error](err); err != nil && !ours {
			t.Errorf("got %q", err)
		}
	})
}
