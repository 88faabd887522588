package journal

import (
	"github.com/hmetcd/hmetcd/internal/etcdserver/auth"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// ChangeAuth changes users or roles, or turns auth on or off.
type ChangeAuth struct{ Change auth.Change }

func (e ChangeAuth) apply(s *State) { s.Auth = s.Auth.Apply(e.Change) }

func (e ChangeAuth) encode(w *wire.Writer) {
	w.Byte(effectAuth)
	e.Change.Encode(w)
}

// Login tells every member of a new simple token. Members keep those tokens only in
// memory, so it does not change the State.
type Login struct{ Login auth.Login }

func (Login) apply(*State) {}

func (e Login) encode(w *wire.Writer) {
	w.Byte(effectLogin)
	e.Login.Encode(w)
}
