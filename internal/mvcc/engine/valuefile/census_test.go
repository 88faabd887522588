package valuefile

import (
	"fmt"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
)

const censusFileBytes = 1000

// censusOf has full files, of which these bytes are wanted, in this many values each.
func censusOf(values int, wanted ...int64) *Census {
	c := &Census{set: &Set{fileBytes: censusFileBytes}}
	for i, bytes := range wanted {
		f := &file{number: fileNumber(i)}
		f.bytes.Store(censusFileBytes)
		c.files, c.counts = append(c.files, f), append(c.counts, count{bytes, min(values, int(bytes)*values)})
	}
	return c
}

func describe(p *Plan) string {
	groups := make([][]fileNumber, len(p.Groups))
	for i, g := range p.Groups {
		for _, f := range g.files {
			groups[i] = append(groups[i], f.number)
		}
	}
	return fmt.Sprint(groups)
}

func TestAPlanTakesTheFilesThatPay(t *testing.T) {
	for name, test := range map[string]struct {
		wanted   []int64
		thorough bool
		groups   string
	}{
		"a little waste is left":         {[]int64{900, 900}, false, "[]"},
		"unless all the space is wanted": {[]int64{900, 1000}, true, "[[0]]"},
		"only the sparsest need go":      {[]int64{800, 700, 1000}, false, "[[1]]"},
		"neighbours join while they fit": {[]int64{400, 0, 400, 400}, false, "[[3] [0 1 2]]"},
		"a full file keeps two apart":    {[]int64{300, 1000, 0}, false, "[[2] [0]]"},
	} {
		expect.Equal(t, name, describe(censusOf(1, test.wanted...).Plan(test.thorough)), test.groups)
	}
}

func TestAPlanHoldsABoundedNumberOfValues(t *testing.T) {
	p := censusOf(maxPlannedValues/2, 10, 10, 10, 10, 10).Plan(false)
	expect.Equal(t, "groups", describe(p), "[[0 1]]")
	expect.Equal(t, "Partial", p.Partial, true)
}
