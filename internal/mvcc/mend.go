package mvcc

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

// maxDamagedValues bounds the list of values that wait to be mended. Others are listed when they are met again.
const maxDamagedValues = 1024

// ErrDiscarded says that a version was found, and its value has been freed. That is
// expected below the GC safe point and in erased data, and anywhere else it is damage.
var ErrDiscarded = engine.ErrDiscarded

// DamagedValue is the error for one stored value that cannot be read. Unlike
// ErrDamaged, it casts no doubt on anything else in the store.
type DamagedValue struct {
	Generation Generation
	Key        []byte
	Revision   Revision
	cause      error
}

func (d *DamagedValue) Error() string {
	return fmt.Sprintf("reading key %.80q at revision %d: %v", d.Key, d.Revision, d.cause)
}

func (d *DamagedValue) same(other *DamagedValue) bool {
	return d.Generation == other.Generation && d.Revision == other.Revision && bytes.Equal(d.Key, other.Key)
}

// damagedValues lists the values that reads have found damaged.
type damagedValues struct {
	mu   sync.Mutex
	list []*DamagedValue
}

// note is given the error from loading a value, and returns the one to report.
func (all *damagedValues) note(v *storedVersion, err error) error {
	if !errors.Is(err, engine.ErrValueDamaged) {
		return err
	}
	d := &DamagedValue{v.generation, bytes.Clone(v.Key), v.Modified, err}
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.list) < maxDamagedValues && !slices.ContainsFunc(all.list, d.same) {
		all.list = append(all.list, d)
	}
	return d
}

// DamagedValues returns those that have been met, and not forgotten. It never waits for the disk.
func (s *Store) DamagedValues() []*DamagedValue {
	s.damagedValues.mu.Lock()
	defer s.damagedValues.mu.Unlock()
	return slices.Clone(s.damagedValues.list)
}

// Forget takes a value off the list of DamagedValues.
func (s *Store) Forget(d *DamagedValue) {
	s.damagedValues.mu.Lock()
	defer s.damagedValues.mu.Unlock()
	s.damagedValues.list = slices.DeleteFunc(s.damagedValues.list, d.same)
}

// Mend replaces a damaged value with that of another replica's copy of the version, and reads it
// back. It returns ErrDamaged if that does not help, and ErrDiscarded if the version is gone.
func (s *Store) Mend(d *DamagedValue, intact Value) error {
	e, found, err := s.engine.Get(engine.Space(d.Generation), d.Key, engine.Version(d.Revision))
	if err != nil {
		return err
	}
	if !found || Revision(e.Version) != d.Revision {
		return ErrDiscarded
	}
	plain, err := intact.Bytes()
	if err != nil {
		return err
	}
	// The value must take the same room as before, and the other replica may have stored it in another form.
	for _, form := range []Value{intact, PlainValue(plain), Compress(plain)} {
		e.Value = form.stored
		if err = s.engine.Mend(e); !errors.Is(err, engine.ErrValueDamaged) {
			break
		}
	}
	if err == nil {
		_, err = s.engine.Load(e)
	}
	if err != nil && !errors.Is(err, ErrDiscarded) {
		return fmt.Errorf("mending key %.80q at revision %d: %w: %w", d.Key, d.Revision, err, ErrDamaged)
	}
	return err
}
