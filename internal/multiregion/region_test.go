package multiregion

import (
	"testing"

	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

func TestEpochsAreOrderedByVersionFirst(t *testing.T) {
	ascending := []Epoch{{1, 1}, {1, 9}, {2, 1}, {2, 2}}
	for i, a := range ascending {
		for j, b := range ascending {
			if a.Before(b) != (i < j) {
				t.Errorf("%v.Before(%v) is %v", a, b, a.Before(b))
			}
		}
	}
}

func TestAdjoins(t *testing.T) {
	region := func(start, end string) *Descriptor {
		return &Descriptor{Span: mvcc.Span{Start: []byte(start), End: []byte(end)}}
	}
	for _, c := range []struct {
		name string
		a, b *Descriptor
		want bool
	}{
		{"neighbours", region("", "g"), region("g", ""), true},
		{"a gap between", region("a", "f"), region("g", "m"), false},
		{"overlapping", region("a", "h"), region("g", "m"), false},
		{"the last and the first", region("m", ""), region("", "g"), false},
	} {
		if c.a.Adjoins(c.b) != c.want || c.b.Adjoins(c.a) != c.want {
			t.Errorf("%s: want %v in both directions", c.name, c.want)
		}
	}
}

func TestHasLayout(t *testing.T) {
	type nodes = []raftimpl.NodeID
	for _, c := range []struct {
		layout Layout
		want   bool
	}{
		{Layout{nodes{2, 1}, nodes{5}}, true},
		{Layout{nodes{1, 2}, nil}, false},
		{Layout{nodes{1, 2, 5}, nil}, false},
		{Layout{nodes{1, 5}, nodes{2}}, false},
		{Layout{nodes{1, 2, 3}, nodes{5}}, false},
	} {
		if got := someRegion().HasLayout(c.layout); got != c.want {
			t.Errorf("HasLayout(%v) is %v", c.layout, got)
		}
	}
}
