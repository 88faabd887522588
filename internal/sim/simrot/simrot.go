// Package simrot damages single values in an engine, for tests and the cluster simulator.
// The rest of each version stays readable, as it does when a value file is damaged.
package simrot

import (
	"bytes"
	"fmt"
	"slices"
	"sync"

	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

// Values lists the values that fail to load until they are mended. It outlasts
// an engine's restarts, as damage on a disk does. The zero value lists none.
type Values struct {
	mu      sync.Mutex
	damaged []engine.Entry
}

// Damage spoils the value of one version.
func (v *Values) Damage(space engine.Space, key []byte, version engine.Version) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.damaged = append(v.damaged, engine.Entry{Space: space, Key: bytes.Clone(key), Version: version})
}

// Damaged returns the space, key and version of each value that has not been mended.
func (v *Values) Damaged() []engine.Entry {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Clone(v.damaged)
}

func sameVersionAs(a engine.Entry) func(engine.Entry) bool {
	return func(b engine.Entry) bool {
		return a.Space == b.Space && a.Version == b.Version && bytes.Equal(a.Key, b.Key)
	}
}

func (v *Values) has(e engine.Entry) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.ContainsFunc(v.damaged, sameVersionAs(e))
}

// Over returns a simulated engine as it is with this damage.
func (v *Values) Over(e engine.Engine) engine.Engine { return damagedEngine{e, v} }

type damagedEngine struct {
	engine.Engine
	values *Values
}

// asRead leaves a damaged value out, so that its reader has to call Load.
func (d damagedEngine) asRead(e engine.Entry) engine.Entry {
	if len(e.Value) > 0 && d.values.has(e) {
		e.Ref.Bytes, e.Value = uint32(len(e.Value)), nil
	}
	return e
}

func (d damagedEngine) Get(space engine.Space, key []byte, at engine.Version) (engine.Entry, bool, error) {
	e, found, err := d.Engine.Get(space, key, at)
	return d.asRead(e), found, err
}

func (d damagedEngine) Scan(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	return d.Engine.Scan(r, at, func(e engine.Entry) bool { return visit(d.asRead(e)) })
}

func (d damagedEngine) History(r engine.Range, at engine.Version, visit func(engine.Entry) bool) error {
	return d.Engine.History(r, at, func(e engine.Entry) bool { return visit(d.asRead(e)) })
}

func (d damagedEngine) Load(e engine.Entry) ([]byte, error) {
	if d.values.has(e) {
		return nil, fmt.Errorf("simulated rot: %w", engine.ErrValueDamaged)
	}
	return d.Engine.Load(e)
}

func (d damagedEngine) Mend(e engine.Entry) error {
	if err := d.Engine.Mend(e); err != nil {
		return err
	}
	d.values.mu.Lock()
	defer d.values.mu.Unlock()
	d.values.damaged = slices.DeleteFunc(d.values.damaged, sameVersionAs(e))
	return nil
}
