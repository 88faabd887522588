package valuefile

import (
	"cmp"
	"slices"
)

// The share of a file that must be dead for it to be rewritten.
const (
	// Beyond cheapShare a rewrite copies less than it frees, and is always done.
	cheapShare = 0.5
	// Files with less are rewritten, the sparsest first, until at most toleratedShare of all bytes are dead.
	toleratedShare = 0.12
	// thoroughShare takes the place of both when all the space is wanted back.
	thoroughShare = 0.01
)

// maxPlannedValues bounds the references that one Plan holds in memory.
const maxPlannedValues = 1 << 20

// Census adds up, for each file, the values that are still wanted.
type Census struct {
	set   *Set
	files []*file
	// end is the first ID that the files do not cover.
	end    ID
	counts []count
}

type count struct {
	bytes  int64
	values int
}

// NewCensus covers all the values so far, and has later ones go to a new file. It is called like
// Append, and when every reference that was given out is where the caller will look for those that
// it wants. Only one census and its plan may be in use at a time.
func (s *Set) NewCensus() (*Census, error) {
	if err := s.seal(); err != nil {
		return nil, err
	}
	s.listing.Lock()
	defer s.listing.Unlock()
	files := s.listed()
	return &Census{set: s, files: files, end: firstID(s.next), counts: make([]count, len(files))}, nil
}

// indexOf returns the index of the file that covers a value, or -1 if the value is older or newer than all.
func (c *Census) indexOf(ref Ref) int {
	if ref.ID >= c.end {
		return -1
	}
	return covering(c.files, ref.ID)
}

// Count notes a value that is wanted.
func (c *Census) Count(ref Ref) {
	if i := c.indexOf(ref); i >= 0 {
		c.counts[i].bytes += int64(ref.Bytes)
		c.counts[i].values++
	}
}

func (c *Census) deadBytes(i int) int64 { return max(c.files[i].bytes.Load()-c.counts[i].bytes, 0) }

func (c *Census) deadShare(i int) float64 {
	if c.counts[i].values == 0 {
		return 1
	}
	return float64(c.deadBytes(i)) / float64(max(c.files[i].bytes.Load(), 1))
}

// choose returns which files to rewrite, and whether it had to leave some for another plan.
func (c *Census) choose(thorough bool) (chosen []bool, partial bool) {
	var total, dead int64
	order := make([]int, len(c.files))
	for i, f := range c.files {
		order[i] = i
		total += f.bytes.Load()
		dead += c.deadBytes(i)
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(c.deadShare(b), c.deadShare(a)) })
	chosen = make([]bool, len(c.files))
	values := 0
	for _, i := range order {
		share := c.deadShare(i)
		pays := share >= cheapShare || float64(dead) > toleratedShare*float64(total) || thorough && share >= thoroughShare
		if !pays {
			break
		}
		if values >= maxPlannedValues {
			return chosen, true
		}
		chosen[i] = true
		values += c.counts[i].values
		total -= c.deadBytes(i)
		dead -= c.deadBytes(i)
	}
	return chosen, false
}

// Plan decides which files to rewrite. Neighbours are joined while their values fit in one
// file, and a small file joins a neighbour even if nothing in it is dead.
func (c *Census) Plan(thorough bool) *Plan {
	chosen, partial := c.choose(thorough)
	p := &Plan{census: c, Partial: partial, groupOf: make([]*Group, len(c.files))}
	var open *Group
	// first is the index of the open group's first file, and pays says that one of its files was chosen.
	first, pays := 0, false
	closeGroup := func() {
		if open != nil && (pays || len(open.files) > 1) {
			p.Groups = append(p.Groups, open)
			for i := range open.files {
				p.groupOf[first+i] = open
			}
		}
		open, pays = nil, false
	}
	for i, f := range c.files {
		wanted := c.counts[i].bytes
		if open != nil && open.Bytes+wanted > c.set.fileBytes {
			closeGroup()
		}
		// A partial plan holds as many references as it may, and so takes no file for being small.
		if small := wanted < c.set.fileBytes/8 && !partial; !chosen[i] && !small {
			closeGroup()
			continue
		}
		if open == nil {
			open, first = &Group{}, i
		}
		open.files = append(open.files, f)
		open.Bytes += wanted
		pays = pays || chosen[i]
	}
	closeGroup()
	// The groups that copy least go first, which makes room for the others.
	slices.SortStableFunc(p.Groups, func(a, b *Group) int { return cmp.Compare(a.Bytes, b.Bytes) })
	return p
}

// Plan is the groups of files to rewrite. It must be told of every value to keep before any is rewritten.
type Plan struct {
	census *Census
	Groups []*Group
	// Partial says that another plan would find more to do.
	Partial bool
	// groupOf has the group of each of the census's files, or nil.
	groupOf []*Group
}

// Group is some neighbouring files that are to become one.
type Group struct {
	// Bytes is what the census counted in them.
	Bytes int64
	files []*file
	keep  []Ref
}

// Copies reports whether the census found anything wanted in the files to be rewritten. If not, Keep need not be called.
func (p *Plan) Copies() bool { return len(p.Groups) > 0 && p.Groups[len(p.Groups)-1].Bytes > 0 }

// Keep notes a value that is wanted.
func (p *Plan) Keep(ref Ref) {
	if i := p.census.indexOf(ref); i >= 0 && p.groupOf[i] != nil {
		p.groupOf[i].keep = append(p.groupOf[i].keep, ref)
	}
}
