package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
)

// reloadable is a value parsed from files that may be replaced at any time. The files are read at
// each use, which costs little beside a handshake and works however they are replaced. They are
// parsed again only if their contents changed. A nil reloadable yields the zero value.
type reloadable[T any] struct {
	paths []string
	parse func(contents [][]byte) (T, error)
	log   *slog.Logger

	mu sync.Mutex
	// contents is what value was parsed from.
	contents [][]byte
	value    T
	// lastError is the failure that was logged last, so that it is not logged at every handshake.
	lastError string
}

// load reads files for the first time, and fails unless they are good. It returns nil if the first
// path is empty.
func load[T any](log *slog.Logger, parse func([][]byte) (T, error), paths ...string) (*reloadable[T], error) {
	if paths[0] == "" {
		return nil, nil
	}
	w := &reloadable[T]{paths: paths, parse: parse, log: log}
	_, err := w.refresh()
	return w, err
}

func (w *reloadable[T]) refresh() (changed bool, err error) {
	contents := make([][]byte, len(w.paths))
	for i, path := range w.paths {
		if contents[i], err = os.ReadFile(path); err != nil {
			return false, fmt.Errorf("cannot %w", err)
		}
	}
	if slices.EqualFunc(contents, w.contents, bytes.Equal) {
		return false, nil
	}
	value, err := w.parse(contents)
	if err != nil {
		return false, fmt.Errorf("cannot use %s: %w", strings.Join(w.paths, " and "), err)
	}
	w.contents = contents
	w.value = value
	return true, nil
}

// current rereads the files. While they are bad, it returns the last good value together with an
// error.
func (w *reloadable[T]) current() (value T, err error) {
	if w == nil {
		return value, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	changed, err := w.refresh()
	switch {
	case err == nil:
		w.lastError = ""
	case err.Error() != w.lastError:
		w.lastError = err.Error()
		w.log.Warn("failed to reload TLS files", "error", err)
	}
	if changed {
		w.log.Info("reloaded TLS files", "paths", w.paths)
	}
	return w.value, err
}

// lastGood is current without the error. It keeps a node serving through a rotation, in which a
// certificate and its key are not replaced at the same instant.
func (w *reloadable[T]) lastGood() T {
	value, _ := w.current()
	return value
}

// withoutBOM removes the byte-order marks that Windows editors write, because package pem would
// skip a block that follows one. A file that was concatenated from others can have several.
func withoutBOM(text []byte) []byte { return bytes.ReplaceAll(text, []byte("\ufeff"), nil) }

// blocks returns the PEM blocks of one type. It fails if one is damaged, which package pem would
// silently skip.
func blocks(text []byte, kind string) (found [][]byte, err error) {
	text = withoutBOM(text)
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind {
			found = append(found, block.Bytes)
		}
	}
	if len(found) != bytes.Count(text, []byte("-----BEGIN "+kind+"-----")) {
		return nil, errors.New("a PEM block is cut short, indented or damaged")
	}
	return found, nil
}

func parsePair(contents [][]byte) (*tls.Certificate, error) {
	if _, err := blocks(contents[0], "CERTIFICATE"); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(withoutBOM(contents[0]), withoutBOM(contents[1]))
	return &pair, err
}

func parseAuthorities(contents [][]byte) (*x509.CertPool, error) {
	found, err := blocks(contents[0], "CERTIFICATE")
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, errors.New("it holds no certificate in PEM form")
	}
	pool := x509.NewCertPool()
	for _, der := range found {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		pool.AddCert(cert)
	}
	return pool, nil
}

// serials is a set of serial numbers, in hexadecimal.
type serials map[string]bool

// parseRevoked reads revocation lists. It accepts DER, as etcd does, and also PEM, which most tools
// write.
func parseRevoked(contents [][]byte) (serials, error) {
	lists, err := blocks(contents[0], "X509 CRL")
	if err != nil {
		return nil, err
	}
	if len(lists) == 0 {
		lists = contents
	}
	revoked := serials{}
	for _, der := range lists {
		list, err := x509.ParseRevocationList(der)
		if err != nil {
			return nil, fmt.Errorf("it is not a version 2 revocation list in DER or PEM form: %w", err)
		}
		for _, entry := range list.RevokedCertificateEntries {
			revoked[entry.SerialNumber.Text(16)] = true
		}
	}
	return revoked, nil
}
