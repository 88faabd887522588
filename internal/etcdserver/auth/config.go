package auth

import (
	"fmt"
	"strings"
	"time"
)

// Config is a member's settings for auth.
type Config struct {
	// Token is --auth-token as it was given.
	Token      string
	TokenTTL   time.Duration
	BcryptCost int
	// ClientCertAuth lets a verified certificate's common name stand for a user.
	ClientCertAuth bool
}

// These are the kinds of token. With tokenNone, only certificates can name users.
const (
	tokenNone   = ""
	tokenSimple = "simple"
	tokenJWT    = "jwt"
)

// defaultTTL is etcd's, for both kinds of token.
const defaultTTL = 5 * time.Minute

// Check returns what is wrong with Token, or with the key files that it names.
func (c Config) Check() error {
	_, err := parseScheme(c.Token)
	return err
}

// scheme is what --auth-token asks for.
type scheme struct {
	kind string
	// signer is nil unless kind is tokenJWT.
	signer *signer
	// ignored are the options that are not known. etcd accepts those too.
	ignored map[string]string
}

func parseScheme(flag string) (s scheme, err error) {
	kind, list, _ := strings.Cut(flag, ",")
	s = scheme{kind: strings.ToLower(strings.TrimSpace(kind)), ignored: map[string]string{}}
	for option := range strings.SplitSeq(list, ",") {
		name, value, found := strings.Cut(option, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		switch _, repeated := s.ignored[name]; {
		case found && !repeated:
			s.ignored[name] = strings.TrimSpace(value)
		case repeated:
			return s, fmt.Errorf("the option %q is given twice", name)
		case name != "":
			return s, fmt.Errorf("the option %q is not of the form name=value", name)
		}
	}
	switch s.kind {
	case tokenNone, tokenSimple:
	case tokenJWT:
		s.signer, err = newSigner(func(name string) string {
			defer delete(s.ignored, name)
			return s.ignored[name]
		})
	default:
		err = fmt.Errorf("the kind of token is %q, and must be simple or jwt", s.kind)
	}
	return s, err
}
