package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const hashStepBytes = 1 << 20

// Checksum says how Open treats the SHA-256 at the end of a file. A database that was copied from a
// data directory has none.
type Checksum int

// These are the ways to treat the checksum.
const (
	ChecksumRequired Checksum = iota
	ChecksumIfPresent
	ChecksumIgnored
)

// Options is how a file is read.
type Options struct {
	Checksum Checksum
	// LockTimeout limits the wait for a process that is writing the file, if it is positive.
	LockTimeout time.Duration
	// Progress, if not nil, is told how far each pass over the file has come.
	Progress func(pass string, done, total int64)
}

// File is an open snapshot that has passed Open's checks of its checksum and pages.
type File struct {
	path     string
	db       *bbolt.DB
	tx       *bbolt.Tx
	progress func(pass string, done, total int64)
}

// Open opens a snapshot for reading, and checks its checksum and the structure of its pages. It
// writes nothing.
func Open(ctx context.Context, path string, o Options) (_ *File, err error) {
	raw, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the snapshot: %w", err)
	}
	defer func() { _ = raw.Close() }() // Nothing was written through it.
	f := &File{path: path, progress: o.Progress}
	if f.progress == nil {
		f.progress = func(string, int64, int64) {}
	}
	size, err := f.checkSum(ctx, raw, o.Checksum)
	if err != nil {
		return nil, err
	}
	f.db, err = bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: o.LockTimeout})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("%q is in use by another process; stop it, or take a snapshot with etcdctl snapshot save", path)
	}
	if err != nil {
		return nil, fmt.Errorf("%q is not a snapshot of etcd, or is damaged: %w", path, err)
	}
	if f.tx, err = f.db.Begin(false); err != nil {
		return nil, cmp.Or(err, f.db.Close())
	}
	if f.tx.Size() > size {
		err = fmt.Errorf("it has %d bytes of %d", size, f.tx.Size())
	} else {
		err = checkPages(raw, f.tx.Size(), int64(f.db.Info().PageSize), uint64(f.tx.Cursor().Bucket().Root()))
	}
	if err != nil {
		return nil, cmp.Or(f.damaged(err), f.Close())
	}
	return f, nil
}

// checkSum verifies the checksum as far as want asks. It returns the file's size, less the checksum
// if that was verified.
func (f *File) checkSum(ctx context.Context, raw *os.File, want Checksum) (int64, error) {
	info, err := raw.Stat()
	if err != nil {
		return 0, err
	}
	size := info.Size()
	switch present := size%sectorBytes == sha256.Size; {
	case !info.Mode().IsRegular():
		return 0, fmt.Errorf("%q is not a regular file; name a file that etcdctl snapshot save has written", f.path)
	case size == 0:
		return 0, f.damaged(errors.New("it is empty"))
	case !present && want == ChecksumRequired:
		return 0, fmt.Errorf("%q does not end in a checksum, so it is truncated or no snapshot; "+
			"if it was copied from a data directory, add --skip-hash-check", f.path)
	case !present || want == ChecksumIgnored:
		return size, nil
	}

	size -= sha256.Size
	sum := sha256.New()
	for done := int64(0); done < size; f.progress("verifying", done, size) {
		n, err := io.CopyN(sum, raw, min(size-done, hashStepBytes))
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return 0, err
		}
		done += n
	}
	stored, err := io.ReadAll(raw)
	if err == nil && !bytes.Equal(stored, sum.Sum(nil)) {
		err = f.damaged(fmt.Errorf("expected sha256 %x, got %x", stored, sum.Sum(nil)))
	}
	return size, err
}

func (f *File) damaged(cause error) error {
	return fmt.Errorf("%q is truncated or damaged (%w); use another snapshot", f.path, cause)
}

// Close closes the file. Its Source must not be used afterwards.
func (f *File) Close() error { return errors.Join(f.tx.Rollback(), f.db.Close()) }

// get returns a key's value, or nil if the bucket or the key is missing.
func (f *File) get(bucket, key string) []byte {
	if b := f.tx.Bucket([]byte(bucket)); b != nil {
		return b.Get([]byte(key))
	}
	return nil
}

// version returns the file's storage version, or nil for a file from before etcd 3.6.
func (f *File) version() (*semver.Version, error) {
	text := f.get(bucketMeta, metaVersion)
	if len(text) == 0 {
		return nil, nil
	}
	version, err := semver.NewVersion(string(text))
	if err != nil {
		return nil, f.damaged(fmt.Errorf("its storage version is %q", text))
	}
	return version, nil
}

// each visits a bucket's entries, and fails if they are out of order. A missing bucket counts as
// empty.
func (f *File) each(bucket string, visit func(key, value []byte) error) error {
	b := f.tx.Bucket([]byte(bucket))
	if b == nil {
		return nil
	}
	var last []byte
	return b.ForEach(func(key, value []byte) error {
		if bytes.Compare(key, last) <= 0 {
			return f.damaged(fmt.Errorf("bucket %q is out of order", bucket))
		}
		last = key
		return visit(key, value)
	})
}
