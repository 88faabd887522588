package auth

import "time"

// Config is a member's settings for auth.
type Config struct {
	// Token is --auth-token as it was given.
	Token      string
	TokenTTL   time.Duration
	BcryptCost int
	// ClientCertAuth lets a verified certificate's common name stand for a user.
	ClientCertAuth bool
}
