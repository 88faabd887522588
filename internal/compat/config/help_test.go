package config

import (
	"strings"
	"testing"
)

func TestTheHelpHasEachDescribedFlagOnceAndBeginsWithTheName(t *testing.T) {
	help := Help()
	for _, s := range new(draft).memberSettings() {
		if got, want := strings.Count(help, "\n      --"+s.name+" "), min(len(s.usage), 1); got != want {
			t.Errorf("--%s is listed %d times", s.name, got)
		}
	}
	if !strings.HasPrefix(help, "\nThe flags that most clusters need:\n      --name ") {
		t.Errorf("the help begins with %.80q", help)
	}
}
