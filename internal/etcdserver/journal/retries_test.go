package journal

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc"
)

func TestARepeatGetsItsFirstOutcomeUntilItIsForgotten(t *testing.T) {
	s := NewState()
	for created := range int64(3) {
		s.Apply(&Record{Retry: &Retry{10 + created, Hash{1}, Hash{2}}, Outcome: Outcome{Revision: mvcc.Revision(created)}})
	}
	s.Apply(&Record{Effect: ForgetRetries{Until: 11}})
	s.Apply(&Record{Effect: ForgetRetries{Until: 5}})
	for name, c := range map[string]struct {
		id       Retry
		answered bool
		want     Outcome
	}{
		"at the horizon":     {Retry{11, Hash{1}, Hash{2}}, true, Outcome{Revision: 1}},
		"above the horizon":  {Retry{12, Hash{1}, Hash{2}}, true, Outcome{Revision: 2}},
		"forgotten":          {Retry{10, Hash{1}, Hash{2}}, true, Outcome{Err: ErrRetryTooOld}},
		"unseen and old":     {Retry{7, Hash{9}, Hash{2}}, true, Outcome{Err: ErrRetryTooOld}},
		"with another body":  {Retry{12, Hash{1}, Hash{3}}, true, Outcome{Err: ErrRetryDiffers}},
		"new at the horizon": {id: Retry{11, Hash{9}, Hash{2}}},
	} {
		got, answered := s.Retries.Lookup(&c.id)
		if answered != c.answered || answered && (!errors.Is(got.Err, c.want.Err) || got.Revision != c.want.Revision) {
			t.Errorf("%s: got %+v, %v", name, got, answered)
		}
	}
	if n, oldest := s.Retries.Len(), s.Retries.firstFrom(0).Created; n != 2 || oldest != 11 {
		t.Errorf("%d retries from %d on are left, want 2 from 11", n, oldest)
	}
}

func TestNoForgottenRequestIsEverNewAgain(t *testing.T) {
	r, s := rand.New(rand.NewPCG(1, 0)), NewState()
	var taken []Retry
	for i := range 3000 {
		id := Retry{Created: 1 + r.Int64N(1<<32), ID: Hash{byte(i), byte(i >> 8)}}
		if _, answered := s.Retries.Lookup(&id); !answered {
			s.Apply(&Record{Retry: &id})
			taken = append(taken, id)
		}
		if run, found := s.Retries.FirstSpan(r.Int64N(1<<32), 1<<32); found && r.IntN(2) == 0 {
			s.Apply(&Record{Effect: run})
		}
		if n := len(s.Retries.forgotten); n > maxForgotten {
			t.Fatalf("%d spans are kept", n)
		}
	}
	if forgotten := len(taken) - s.Retries.Len(); forgotten <= maxForgotten {
		t.Fatalf("only %d requests were forgotten, so no spans were joined", forgotten)
	}
	for _, id := range taken {
		if _, answered := s.Retries.Lookup(&id); !answered {
			t.Fatalf("%+v would be applied twice", id)
		}
	}
}
