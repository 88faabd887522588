package datadir

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// crashingFiles changes real files under the working directory. It can kill the process at any
// call, by failing that and all later ones. It can cut the power, by putting the files back as they
// were at first and making the changes again, without some that were not synced. And it can
// pretend that folders are mounts.
type crashingFiles struct {
	t        *testing.T
	root     string
	pristine string
	mounts   []string
	// callsLeft is how many calls succeed, or negative for all.
	callsLeft int
	killed    bool
	changes   []*change
}

type change struct {
	apply func() error
	// unsynced are the folders that must yet be synced for the change to last.
	unsynced []string
}

// crashable takes the working directory, as it is now, to be durable.
func crashable(t *testing.T, mounts ...string) *crashingFiles {
	c := &crashingFiles{t: t, root: resolve("."), pristine: t.TempDir(), callsLeft: -1}
	for _, mount := range mounts {
		if mount != "" {
			c.mounts = append(c.mounts, resolve(mount))
		}
	}
	must(t, os.CopyFS(c.pristine, os.DirFS(c.root)))
	files = c
	t.Cleanup(func() { files = osFiles{} })
	return c
}

// run reports whether the process was killed, which happens after so many calls. Only then may it fail.
func (c *crashingFiles) run(calls int, process func() error) (killed bool) {
	c.t.Helper()
	c.callsLeft, c.killed = calls, false
	err := process()
	if c.callsLeft, killed, c.killed = -1, c.killed, false; killed == (err == nil) {
		c.t.Fatalf("a process that was killed (%t) after %d calls returned %v", killed, calls, err)
	}
	return killed
}

func (c *crashingFiles) cutPower(r *rand.Rand) {
	made := len(c.changes)
	if c.changes = slices.DeleteFunc(c.changes, func(ch *change) bool { return len(ch.unsynced) > 0 && r.IntN(2) == 0 }); len(c.changes) < made {
		c.replay()
	}
	for _, ch := range c.changes {
		ch.unsynced = nil
	}
}

func (c *crashingFiles) replay() {
	entries, err := os.ReadDir(c.root)
	must(c.t, err)
	for _, entry := range entries {
		must(c.t, os.RemoveAll(filepath.Join(c.root, entry.Name())))
	}
	must(c.t, os.CopyFS(c.root, os.DirFS(c.pristine)))
	for _, ch := range c.changes {
		_ = ch.apply() // It fails if a change that it built on was lost.
	}
}

// reset forgets every change.
func (c *crashingFiles) reset() {
	c.changes = nil
	c.replay()
}

// resolve gives each folder one name.
func resolve(folder string) string {
	folder, _ = filepath.Abs(folder)
	if resolved, err := filepath.EvalSymlinks(folder); err == nil {
		return resolved
	}
	return folder
}

func (c *crashingFiles) mountOf(folder string) (mount string) {
	for _, m := range c.mounts {
		if strings.HasPrefix(resolve(folder)+"/", m+"/") && len(m) > len(mount) {
			mount = m
		}
	}
	return mount
}

func (c *crashingFiles) isMount(path string) bool {
	return !isLink(path) && slices.Contains(c.mounts, resolve(path))
}

func (c *crashingFiles) call() error {
	if c.killed = c.killed || c.callsLeft == 0; c.killed {
		return syscall.EIO
	}
	c.callsLeft--
	return nil
}

// noChange is a call that is no new place for a kill, since it finds nothing to do.
func (c *crashingFiles) noChange(result error) error {
	if c.killed {
		return syscall.EIO
	}
	return result
}

func (c *crashingFiles) change(apply func() error, paths ...string) error {
	ch := &change{apply: apply}
	for _, path := range paths {
		ch.unsynced = append(ch.unsynced, resolve(filepath.Dir(path)))
	}
	if err := inOrder(c.call, apply); err != nil {
		return err
	}
	c.changes = append(c.changes, ch)
	return nil
}

func (c *crashingFiles) Mkdir(path string) error {
	if present(path) {
		return c.noChange(os.ErrExist)
	}
	return c.change(func() error { return os.Mkdir(path, 0o700) }, path)
}

func (c *crashingFiles) Symlink(target, path string) error {
	return c.change(func() error { return os.Symlink(target, path) }, path)
}

func (c *crashingFiles) RemoveAll(path string) error {
	if c.isMount(path) {
		return syscall.EBUSY
	}
	if !present(path) {
		return c.noChange(nil)
	}
	return c.change(func() error { return os.RemoveAll(path) }, path)
}

// WriteFile is two calls, so that a kill can leave half of the file.
func (c *crashingFiles) WriteFile(path string, contents io.Reader) error {
	data, err := io.ReadAll(contents)
	must(c.t, err)
	if err := c.change(func() error { return os.WriteFile(path, data[:len(data)/2], 0o600) }, path); err != nil {
		return err
	}
	return c.change(func() error {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, bytes.NewReader(data))
		must(c.t, f.Close())
		return err
	})
}

func (c *crashingFiles) Rename(from, to string) error {
	switch {
	case c.mountOf(filepath.Dir(from)) != c.mountOf(filepath.Dir(to)):
		return syscall.EXDEV
	case c.isMount(from) || c.isMount(to):
		return syscall.EBUSY
	}
	made := false
	return c.change(func() error {
		if made && !present(filepath.Dir(to)) {
			return os.RemoveAll(from) // It is lost with the folder that it went to.
		}
		made = true
		return os.Rename(from, to)
	}, from, to)
}

func (c *crashingFiles) SyncDir(path string) error {
	synced := resolve(path)
	if _, err := os.Stat(path); err != nil || !slices.ContainsFunc(c.changes, func(ch *change) bool { return slices.Contains(ch.unsynced, synced) }) {
		return c.noChange(err)
	}
	if err := c.call(); err != nil {
		return err
	}
	for _, ch := range c.changes {
		ch.unsynced = slices.DeleteFunc(ch.unsynced, func(folder string) bool { return folder == synced })
	}
	return nil
}

// crashAtEachCall kills a process at each of its calls in turn, from the same files each time. Every
// other time the power fails too. Then a second process is killed at a random call, and the power
// may fail. After each of the two it calls between, and after a third that runs to its end, last.
func (c *crashingFiles) crashAtEachCall(process func() error, between, last func()) {
	c.t.Helper()
	for round, killed := 0, true; killed; round++ {
		r, calls := rand.New(rand.NewPCG(uint64(round), 0)), round/2
		c.reset()
		if killed = c.run(calls, process); round%2 == 1 {
			c.cutPower(r)
		}
		between()
		if c.run(r.IntN(calls+1), process); r.IntN(2) == 0 {
			c.cutPower(r)
		}
		between()
		c.run(-1, process)
		c.cutPower(r)
		if last(); c.t.Failed() {
			c.t.Fatalf("in round %d, which was killed after %d calls", round, calls)
		}
	}
}
