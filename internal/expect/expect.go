// Package expect has the assertions and the seed loop that many packages' tests share. Only tests import it.
package expect

import (
	"errors"
	"testing"
)

// Equal ends the test unless got is want.
func Equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Error ends the test unless got is or wraps want, which is nil for no error.
func Error(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

// Must returns the result of a call that the test gives no reason to fail, and panics if it does fail.
func Must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}
