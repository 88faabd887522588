package engine

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine/valuefile"
)

// sequenceEntry is the nth of an endless sequence from which any prefix can be
// recognised. Even ones add a key; odd ones replace one of a few, some with values too large for a record.
func sequenceEntry(n int) Entry {
	number := binary.BigEndian.AppendUint64(nil, uint64(n))
	if n%2 == 0 {
		return Entry{Key: number, Version: Version(n + 1), Value: bytes.Repeat(number, 200)}
	}
	e := Entry{Space: 1, Key: []byte{byte(n % 8)}, Value: number}
	if n%1001 == 0 {
		e.Value = bytes.Repeat(number, 5<<17)
	}
	return e
}

func sequence(from, count int) []Entry {
	entries := make([]Entry, count)
	for i := range entries {
		entries[i] = sequenceEntry(from + i)
	}
	return entries
}

func writeSequence(t testing.TB, e Engine, from, count int) Ticket {
	t.Helper()
	return write(t, e, sequence(from, count)...)
}

// survivors checks that e holds exactly a prefix of the sequence, and returns its length.
func survivors(t testing.TB, e Engine) int {
	t.Helper()
	n := 0
	check(t, e.History(Range{}, Latest, func(got Entry) bool {
		expectEntries(t, "a key that was added", []Entry{loaded(t, e, got)}, []Entry{sequenceEntry(n)})
		n += 2
		return true
	}))
	if n > 0 {
		odd := sequenceEntry(n - 1)
		got, _, err := e.Get(odd.Space, odd.Key, Latest)
		check(t, err)
		if !sameEntry(got, odd) {
			n--
		}
	}
	want := model{}
	for i := max(0, n-8) | 1; i < n; i += 2 {
		want.put(sequenceEntry(i))
	}
	expectEntries(t, "the keys that were replaced", scan(t, e, Range{Space: 1}, Latest), want.scan(Range{}, Latest))
	return n
}

const childDirectory = "ENGINE_TEST_CHILD_DIRECTORY"

// writeUntilKilled reports, after each write, how many entries it was told are flushed.
func writeUntilKilled(t *testing.T, dir string) {
	b := open(t, dir)
	type unflushed struct {
		ticket  Ticket
		entries int
	}
	var waiting []unflushed
	n := survivors(t, b)
	for durable := n; ; {
		count := 1 + n*7%2000
		waiting = append(waiting, unflushed{writeSequence(t, b, n, count), n + count})
		if n += count; n%13 == 0 {
			check(t, b.Flush())
		}
		flushed, err := b.Flushed()
		check(t, err)
		for len(waiting) > 0 && waiting[0].ticket <= flushed {
			durable, waiting = waiting[0].entries, waiting[1:]
		}
		_, err = fmt.Println(durable, flushed)
		check(t, err)
	}
}

func TestKillKeepsAPrefix(t *testing.T) {
	if dir := os.Getenv(childDirectory); dir != "" {
		writeUntilKilled(t, dir)
	}
	dir, kept := t.TempDir(), 0
	for round := range 5 {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKillKeepsAPrefix$")
		child.Env = append(os.Environ(), childDirectory+"="+dir)
		output, err := child.StdoutPipe()
		check(t, err)
		check(t, child.Start())
		var promised int
		var promisedTicket Ticket
		reports := bufio.NewScanner(output)
		for further := round; further >= 0; {
			reports.Scan()
			if _, err := fmt.Sscan(reports.Text(), &promised, &promisedTicket); err != nil {
				t.Fatalf("the child said %q", reports.Text())
			}
			if promised > kept {
				further--
			}
		}
		check(t, child.Process.Kill())
		_ = child.Wait()

		b := open(t, dir)
		kept = survivors(t, b)
		flushed, err := b.Flushed()
		check(t, err)
		if kept < promised || flushed < promisedTicket {
			t.Fatalf("%d entries and ticket %d survived, after a promise of %d and %d", kept, flushed, promised, promisedTicket)
		}
		check(t, b.Close())
	}
}

// afterKill returns a copy of b's directory as a kill would leave it. No call of b's may be under way.
func afterKill(t *testing.T, b *Badger) (dir string) {
	t.Helper()
	// No compaction may delete a table meanwhile. A flush only adds one, so the table list is copied first.
	b.guard.turn.Lock()
	defer b.guard.turn.Unlock()
	dir = t.TempDir()
	for _, pattern := range []string{tableListName, damageNoteName, valuefile.ListName, "*" + tableExtension, "*" + valuefile.Extension} {
		paths, err := filepath.Glob(filepath.Join(b.dir, pattern))
		check(t, err)
		for _, path := range paths {
			// A table that an iterator has kept beyond its compaction can go at any time.
			if data, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
				check(t, errors.Join(err, os.WriteFile(filepath.Join(dir, filepath.Base(path)), data, 0o600)))
			}
		}
	}
	return dir
}

func TestOpenIgnoresTornFiles(t *testing.T) {
	dir := t.TempDir()
	b := open(t, dir)
	writeSequence(t, b, 0, 10)
	check(t, b.Close())
	for name, content := range map[string]string{"00001.mem": "", "00002.mem": "torn", "000009.vlog": "", "000009.sst": "torn", "00000009.val": "torn"} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	if n := survivors(t, open(t, dir)); n != 10 {
		t.Errorf("%d entries, want 10", n)
	}
}
