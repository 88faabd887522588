package auth

import (
	"context"
	"encoding/base64"
	"log/slog"
	"runtime"

	"golang.org/x/crypto/bcrypt"
)

// Passwords hashes and checks passwords with bcrypt, on its callers' goroutines. It runs no
// more of them at once than there are processors, so that many logins together do not starve
// the node's loop.
type Passwords struct {
	cost int
	// running is a semaphore, with a slot for each processor.
	running chan struct{}
}

// NewPasswords uses the configured cost, or, as etcd does, bcrypt's default if that is out of range.
func NewPasswords(c Config, log *slog.Logger) *Passwords {
	if c.BcryptCost < bcrypt.MinCost || c.BcryptCost > bcrypt.MaxCost {
		log.Warn("--bcrypt-cost is out of range; using the default", "given", c.BcryptCost, "default", bcrypt.DefaultCost)
		c.BcryptCost = bcrypt.DefaultCost
	}
	return &Passwords{c.BcryptCost, make(chan struct{}, runtime.GOMAXPROCS(0))}
}

func (p *Passwords) withSlot(ctx context.Context, work func() error) error {
	select {
	case p.running <- struct{}{}:
		defer func() { <-p.running }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Hash returns a password's hash in the form of a request's HashedPassword field.
func (p *Passwords) Hash(ctx context.Context, password string) (string, error) {
	var hash []byte
	err := p.withSlot(ctx, func() (err error) {
		hash, err = bcrypt.GenerateFromPassword([]byte(password), p.cost)
		return err
	})
	return base64.StdEncoding.EncodeToString(hash), err
}

// Check returns nil if the password lets the user in.
func (p *Passwords) Check(ctx context.Context, s *Store, name, password string) error {
	if !s.Enabled() {
		return ErrNotEnabled
	}
	u := s.users.get(name)
	switch {
	case u == nil:
		return ErrLoginFailed
	case u.noPassword:
		return ErrNoPassword
	}
	return p.withSlot(ctx, func() error {
		if bcrypt.CompareHashAndPassword(u.hash, []byte(password)) != nil {
			return ErrLoginFailed
		}
		return nil
	})
}

// SamePassword reports whether a password that passed Check at the revision checked is still
// the user's. That spares running bcrypt again when users or roles change during a login.
func (s *Store) SamePassword(name string, checked Revision) bool {
	return s.Enabled() && s.samePassword(s.users.get(name), checked)
}
