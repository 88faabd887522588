package auth

import (
	"context"
	"encoding/base64"
	"log/slog"
	"runtime"

	"golang.org/x/crypto/bcrypt"
)

// Passwords runs bcrypt on its callers' goroutines, no more at once than there
// are processors, so that a crowd of logins does not keep the loop from its turn.
type Passwords struct {
	cost    int
	running chan struct{}
}

// NewPasswords takes bcrypt's default for a cost that is out of range, as etcd does.
func NewPasswords(c Config, log *slog.Logger) *Passwords {
	if c.BcryptCost < bcrypt.MinCost || c.BcryptCost > bcrypt.MaxCost {
		log.Warn("--bcrypt-cost is out of range; using the default", "given", c.BcryptCost, "default", bcrypt.DefaultCost)
		c.BcryptCost = bcrypt.DefaultCost
	}
	return &Passwords{c.BcryptCost, make(chan struct{}, runtime.GOMAXPROCS(0))}
}

func (p *Passwords) inTurn(ctx context.Context, work func() error) error {
	select {
	case p.running <- struct{}{}:
		defer func() { <-p.running }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Hash returns a password as a request's HashedPassword field has it.
func (p *Passwords) Hash(ctx context.Context, password string) (string, error) {
	var hash []byte
	err := p.inTurn(ctx, func() (err error) {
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
	return p.inTurn(ctx, func() error {
		if bcrypt.CompareHashAndPassword(u.hash, []byte(password)) != nil {
			return ErrLoginFailed
		}
		return nil
	})
}

// SamePassword reports whether a password that passed Check at a revision would pass it in this store.
func (s *Store) SamePassword(name string, checked Revision) bool {
	return s.Enabled() && s.samePassword(s.users.get(name), checked)
}
