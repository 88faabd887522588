package trace

import (
	"testing"
)

func TestEachKindHasADescriptionOfItsOwn(t *testing.T) {
	seen := map[string]bool{"": true}
	for k := MergeOpened; int(k) < len(descriptions); k++ {
		if seen[k.String()] {
			t.Errorf("kind %d is described as %q", k, k)
		}
		seen[k.String()] = true
	}
}

func TestATracerMayBeNil(t *testing.T) {
	var tracer Tracer
	tracer.Emit(Event{Kind: LeaderChanged})

	var got Event
	tracer = func(e Event) { got = e }
	want := Event{Kind: MergeOpened, Region: 2, Merge: 3}
	tracer.Emit(want)
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
