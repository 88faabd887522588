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

// kind is what the flag parser and the YAML reader must know of a value in order to turn it into
// text.
type kind int

const (
	textKind kind = iota
	// A list may be written as a sequence in YAML.
	listKind
	// A boolean needs no value on the command line.
	boolKind
	// An integer may be written as 8e9 in YAML.
	integerKind
	// A duration may be written as a number of nanoseconds in YAML.
	durationKind
	// Feature gates are a list that accumulates when its flag is repeated.
	gatesKind
)

// value is a setting's kind, and the function that parses its text and stores the result.
type value struct {
	kind kind
	set  func(text string) error
}

// into returns the value that parses text with read and stores it in field. The functions below are
// into for each kind.
func into[T any](k kind, field *T, read func(string) (T, error)) value {
	return value{k, func(text string) (err error) {
		*field, err = read(text)
		return err
	}}
}

func text[T any](field *T, read func(string) (T, error)) value { return into(textKind, field, read) }
func number[T any](field *T, read func(string) (T, error)) value {
	return into(integerKind, field, read)
}
func several[T any](field *T, read func(string) (T, error)) value { return into(listKind, field, read) }
func boolean(field *bool) value                                   { return into(boolKind, field, parseBool) }

func period(field *time.Duration, read func(string) (time.Duration, error)) value {
	return into(durationKind, field, read)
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

func parseBool(text string) (bool, error) {
	on, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		return false, errors.New("use true or false")
	}
	return on, nil
}

// either returns a reader for a choice of two words, which reports whether the text is the second.
// An empty text means the first.
func either(first, second string) func(string) (bool, error) {
	return func(text string) (bool, error) {
		word := cmp.Or(strings.ToLower(strings.TrimSpace(text)), first)
		if word != first && word != second {
			return false, fmt.Errorf("use %s or %s", first, second)
		}
		return word == second, nil
	}
}

// between returns a reader for an integer from least to most.
func between[T int | int64 | uint32](least, most T) func(string) (T, error) {
	return func(text string) (T, error) {
		// Base 0 accepts what Go's flag package accepts, and so what etcd accepts.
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

// approximation is a reader's error for text that etcd accepts and we cannot honour exactly. The
// reader returns the nearest possible value with it. In a flag or a variable it is an error like
// any other. In a file, that value is used with a notice.
type approximation struct{ error }

// upTo is between for a setting that has no upper bound in etcd. A number above most is
// approximated by most.
func upTo[T int | int64](least, most T) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := between(least, most)(text)
		if large, notNumber := strconv.ParseUint(strings.TrimSpace(text), 0, 64); notNumber == nil && large > uint64(most) {
			return most, approximation{err}
		}
		return n, err
	}
}

// metricsDetail approximates any unknown word by basic, which is what etcd takes it for.
func metricsDetail(text string) (extensive bool, err error) {
	if extensive, err = either("basic", "extensive")(text); err != nil {
		return false, approximation{err}
	}
	return extensive, nil
}

// logRotation tolerates what etcd does: unknown fields, and any text at all while rotation is off.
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

// bcryptCost replaces a cost that is out of range by the default, as etcd does.
func (d *draft) bcryptCost(text string) (int, error) {
	cost, err := between(0, math.MaxInt)(text)
	if err == nil && (cost < bcrypt.MinCost || cost > bcrypt.MaxCost) {
		d.ignore("bcrypt-cost", fmt.Sprintf("it is not from %d to %d, so the cost is %d", bcrypt.MinCost, bcrypt.MaxCost, defaultBcryptCost))
		cost = defaultBcryptCost
	}
	return cost, err
}

// retention reads --auto-compaction-retention, whose meaning depends on the mode.
func (d *draft) retention(text string) (keep etcdserver.AutoCompaction, err error) {
	text = strings.TrimSpace(text)
	n, notNumber := strconv.ParseInt(text, 10, 64)
	span, notSpan := time.ParseDuration(text)
	switch {
	case n < 0 || span < 0 || (notNumber != nil && notSpan != nil):
		return keep, errors.New("use a whole number of hours or of revisions, or a duration such as 30m")
	case d.compactByRevision && notNumber != nil:
		// etcd would keep as many revisions as the duration has nanoseconds, which in practice is
		// all.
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
