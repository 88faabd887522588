package mvcc

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

// ErrDamaged is in every error about stored bytes that are missing or fail a check of their integrity, except a DamagedValue.
var ErrDamaged = engine.ErrDamaged

// Damage returns the first damage that the engine or any caller has met in the store, or nil. It never blocks.
func (s *Store) Damage() error {
	if first := s.engine.damage.Load(); first != nil {
		return *first
	}
	return s.engine.note(s.engine.Damage())
}

// NoteDamage tells the store of damage that its engine cannot see, such as a missing record.
func (s *Store) NoteDamage(err error) { _ = s.engine.note(err) }

// recordDamage writes the damage record, if there is damage, and is called before each write
// of records. A record may have been worked out from damaged data, as a region's totals are,
// and must not be trusted after a restart.
func (s *Store) recordDamage() error {
	if s.Damage() == nil || s.damageRecorded.Load() {
		return nil
	}
	_, err := s.engine.Write([]engine.Entry{Record{damageRecord, []byte{1}}.entry()})
	s.damageRecorded.Store(err == nil)
	return err
}

// recallDamage notes the damage that an earlier run recorded.
func (s *Store) recallDamage() error {
	records, err := s.Records(damageRecord)
	if len(records) > 0 {
		s.NoteDamage(fmt.Errorf("an earlier run found that %w", ErrDamaged))
	}
	return err
}

// Verify checks the next part of the stored bytes, as engine.Engine.Verify does, and notes any damage.
func (s *Store) Verify(after engine.Part) (engine.Part, int64, error) {
	part, bytes, err := s.engine.Verify(after)
	return part, bytes, s.engine.note(err)
}

// damageNotingEngine remembers the first damage that a call meets, so that Damage reports it
// whichever caller met it, and whatever that caller did with the error.
type damageNotingEngine struct {
	engine.Engine
	damage atomic.Pointer[error]
}

func (w *damageNotingEngine) note(err error) error {
	if errors.Is(err, ErrDamaged) {
		w.damage.CompareAndSwap(nil, new(err))
	}
	return err
}

func (w *damageNotingEngine) Get(space engine.Space, key []byte, at engine.Version) (engine.Entry, bool, error) {
	e, found, err := w.Engine.Get(space, key, at)
	return e, found, w.note(err)
}

func (w *damageNotingEngine) Scan(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	return w.note(w.Engine.Scan(r, at, visit))
}

func (w *damageNotingEngine) History(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	return w.note(w.Engine.History(r, at, visit))
}

func (w *damageNotingEngine) Load(e engine.Entry) ([]byte, error) {
	value, err := w.Engine.Load(e)
	return value, w.note(err)
}

func (w *damageNotingEngine) Erase(r engine.Range, limit int) ([]byte, error) {
	resume, err := w.Engine.Erase(r, limit)
	return resume, w.note(err)
}
