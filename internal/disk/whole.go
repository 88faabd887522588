package disk

import "errors"

// draftSuffix names a file that Replace has not finished.
const draftSuffix = ".tmp"

// Replace makes data the contents of a file, atomically and durably. After an error or a power cut,
// the file has either all its old contents or all the new.
func Replace(dir Dir, name string, data []byte) error {
	draft := name + draftSuffix
	f, err := dir.Create(draft)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		_ = dir.Remove(draft) // It may be what filled the disk. The next Replace removes it too.
		return err
	}
	if err := dir.Rename(draft, name); err != nil {
		return err
	}
	return dir.Sync()
}

// ReadFile returns all of a file.
func ReadFile(dir Dir, name string) (data []byte, err error) {
	f, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	size, err := f.Size()
	if err == nil && size > 0 {
		data = make([]byte, size)
		_, err = f.ReadAt(data, 0)
	}
	return data, errors.Join(err, f.Close())
}
