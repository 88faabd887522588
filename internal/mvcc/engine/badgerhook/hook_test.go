package badgerhook

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/hmetcd/hmetcd/internal/expect"
)

// Badger rewrites its manifest only after 10,000 deletions, so this test does it in Badger's way.
func TestARewrittenManifestIsFollowed(t *testing.T) {
	path, want := filepath.Join(t.TempDir(), "manifest"), Levels{4: 6, 5: 6, 6: 6}
	reader, err := writeManifest(path, Levels{1: 0, 2: 0, 3: 6, 4: 6})
	expect.Error(t, err, nil)
	_, err = writeManifest(path+".new", want)
	expect.Error(t, errors.Join(err, os.Rename(path+".new", path)), nil)
	file, err := os.Open(path)
	expect.Error(t, err, nil)
	c, err := reader.follow(file)
	expect.Error(t, errors.Join(err, file.Close()), nil)
	slices.Sort(c.Added)
	slices.Sort(c.Removed)
	if !slices.Equal(c.Added, []uint64{5, 6}) || !slices.Equal(c.Removed, []uint64{1, 2, 3}) || !maps.Equal(c.Tables, want) {
		t.Errorf("got %+v", c)
	}
}

func TestOnlyTheTestedReleaseIsAccepted(t *testing.T) {
	tested := debug.Module{Path: badgerModule, Version: testedRelease}
	for _, test := range []struct {
		module debug.Module
		named  string
	}{
		{tested, ""},
		{debug.Module{Path: badgerModule, Version: "v4.10.0", Replace: &tested}, ""},
		{debug.Module{Path: badgerModule, Version: "v4.10.0"}, "v4.10.0"},
		{debug.Module{Path: badgerModule, Version: testedRelease, Replace: &debug.Module{Path: "../fork"}}, "../fork"},
	} {
		err := checkRelease([]*debug.Module{{Path: "example.org/other", Version: "v1.0.0"}, &test.module})
		if (err != nil) != (test.named != "") || err != nil && !strings.Contains(err.Error(), test.named) {
			t.Errorf("%+v gave %v", test.module, err)
		}
	}
}

func TestTheTestedReleaseIsTheOneThatIsRequired(t *testing.T) {
	requirements, err := os.ReadFile("../../../../go.mod")
	expect.Error(t, err, nil)
	if !strings.Contains(string(requirements), badgerModule+" "+testedRelease+"\n") {
		t.Errorf("go.mod does not require Badger %s", testedRelease)
	}
}
