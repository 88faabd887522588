package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/hmetcd/hmetcd/internal/compat/logging"
	"github.com/hmetcd/hmetcd/internal/etcdserver"
)

// kind is what the sources must know of a value to turn it into text.
type kind int

const (
	anything kind = iota
	// YAML may write a list as a sequence.
	listed
	// A switch needs no value on the command line.
	switched
	// YAML may write a whole number as 8e9.
	whole
	// YAML writes a duration as a number of nanoseconds.
	nanoseconds
	// Gates are a list that adds up when its flag is repeated.
	gates
)

// value is where a setting goes, and how its text is read.
type value struct {
	kind kind
	set  func(text string) error
}

func into[T any](k kind, field *T, read func(string) (T, error)) value {
	return value{k, func(text string) (err error) {
		*field, err = read(text)
		return err
	}}
}

func text[T any](field *T, read func(string) (T, error)) value    { return into(anything, field, read) }
func number[T any](field *T, read func(string) (T, error)) value  { return into(whole, field, read) }
func several[T any](field *T, read func(string) (T, error)) value { return into(listed, field, read) }
func boolean(field *bool) value                                   { return into(switched, field, truth) }

func period(field *time.Duration, read func(string) (time.Duration, error)) value {
	return into(nanoseconds, field, read)
}

func anyText(text string) (string, error) { return text, nil }
func list(text string) ([]string, error)  { return items(text), nil }

func listOrAll(text string) ([]string, error) {
	if found := items(text); len(found) > 0 {
		return found, nil
	}
	return []string{"*"}, nil
}

func nonEmpty(text string) (string, error) {
	if text == "" {
		return "", errors.New("give a value or leave the flag out")
	}
	return text, nil
}

func truth(text string) (bool, error) {
	on, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		return false, errors.New("use true or false")
	}
	return on, nil
}

// either reads a choice of two words, of which the first is the default, as whether it is the second.
func either(first, second string) func(string) (bool, error) {
	return func(text string) (bool, error) {
		word := cmp.Or(strings.ToLower(strings.TrimSpace(text)), first)
		if word != first && word != second {
			return false, fmt.Errorf("use %s or %s", first, second)
		}
		return word == second, nil
	}
}

func between[T int | int64 | uint32](least, most T) func(string) (T, error) {
	return func(text string) (T, error) {
		// Base 0 takes what Go's flag package takes, and so what etcd takes.
		n, err := strconv.ParseInt(strings.TrimSpace(text), 0, 64)
		switch {
		case errors.Is(err, strconv.ErrSyntax):
			return 0, errors.New("use a whole number without a unit")
		case err != nil || n < int64(least) || n > int64(most):
			return 0, fmt.Errorf("use a number from %d to %d", least, most)
		}
		return T(n), nil
	}
}

// approximation is a reader's error for text that etcd takes and we cannot honour exactly.
// The value beside it is the nearest that we can. A flag is refused for it, but a file goes on.
type approximation struct{ error }

// upTo is between for a setting that etcd gives no upper bound.
func upTo[T int | int64](least, most T) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := between(least, most)(text)
		if large, notNumber := strconv.ParseUint(strings.TrimSpace(text), 0, 64); notNumber == nil && large > uint64(most) {
			return most, approximation{err}
		}
		return n, err
	}
}

// metricsDetail follows etcd in taking any other word for basic.
func metricsDetail(text string) (extensive bool, err error) {
	if extensive, err = either("basic", "extensive")(text); err != nil {
		return false, approximation{err}
	}
	return extensive, nil
}

// logRotation follows etcd in skipping unknown fields, and the whole text while nothing rotates.
func (d *draft) logRotation(text string) (logging.Rotation, error) {
	r, err := logging.ParseRotation(text)
	if errors.Is(err, logging.ErrUnknownField) || err != nil && !d.rotateLog {
		return r, approximation{err}
	}
	return r, err
}

func millis(text string) (time.Duration, error) {
	n, err := between(1, maxElectionMillis)(text)
	return time.Duration(n) * time.Millisecond, err
}

func tokenSeconds(text string) (time.Duration, error) {
	n, err := upTo(0, int64(math.MaxInt64/time.Second))(text)
	return time.Duration(cmp.Or(n, defaultTokenSeconds)) * time.Second, err
}

// duration reads a negative value as zero, because etcd treats the two alike.
func duration(text string) (time.Duration, error) {
	d, err := atLeast(math.MinInt64)(text)
	return max(d, 0), err
}

func atLeast(least time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(strings.TrimSpace(text))
		switch {
		case err != nil:
			return 0, errors.New("use a number with a unit, such as 500ms, 5s or 10m")
		case d < least:
			return 0, fmt.Errorf("use %v or more", least)
		}
		return d, nil
	}
}

const defaultBcryptCost = bcrypt.DefaultCost

func (d *draft) bcryptCost(text string) (int, error) {
	cost, err := between(0, math.MaxInt)(text)
	if err == nil && (cost < bcrypt.MinCost || cost > bcrypt.MaxCost) {
		d.ignore("bcrypt-cost", fmt.Sprintf("it is not from %d to %d, so the cost is %d", bcrypt.MinCost, bcrypt.MaxCost, defaultBcryptCost))
		cost = defaultBcryptCost
	}
	return cost, err
}

func (d *draft) retention(text string) (keep etcdserver.AutoCompaction, err error) {
	text = strings.TrimSpace(text)
	n, notNumber := strconv.ParseInt(text, 10, 64)
	span, notSpan := time.ParseDuration(text)
	switch {
	case n < 0 || span < 0 || (notNumber != nil && notSpan != nil):
		return keep, errors.New("use a whole number of hours or of revisions, or a duration such as 30m")
	case d.compactByRevision && notNumber != nil:
		// etcd keeps as many revisions as the duration has nanoseconds.
		d.ignore("auto-compaction-retention", "it is a duration and --auto-compaction-mode is revision, so nothing is compacted")
	case d.compactByRevision:
		keep.Revisions = n
	case notNumber != nil:
		keep.Period = span
	case n > int64(math.MaxInt64/time.Hour):
		return keep, approximation{errors.New("that is too many hours; for revisions, add --auto-compaction-mode=revision")}
	default:
		keep.Period = time.Duration(n) * time.Hour
	}
	return keep, nil
}
