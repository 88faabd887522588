package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const helpColumns = 120

// commonFlags are all the flags that a cluster without TLS needs.
var commonFlags = []string{
	"name", "data-dir", "listen-client-urls", "advertise-client-urls", "listen-peer-urls", "initial-advertise-peer-urls",
	"initial-cluster", "initial-cluster-state", "auto-compaction-retention", configFile,
}

// Help describes a member's flags in groups, with the common ones first.
func Help() string {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	AddFlags(all)
	var help strings.Builder
	show := func(title string, names []string) {
		group := pflag.NewFlagSet("", pflag.ContinueOnError)
		group.SortFlags = false
		for _, name := range names {
			group.AddFlag(all.Lookup(name))
		}
		if group.HasAvailableFlags() {
			fmt.Fprintf(&help, "\n%s:\n%s", title, group.FlagUsagesWrapped(helpColumns))
		}
	}
	show("The flags that most clusters need", commonFlags)
	for _, section := range new(draft).sections() {
		var names []string
		for _, s := range section.settings {
			if !slices.Contains(commonFlags, s.name) {
				names = append(names, s.name)
			}
		}
		show(section.title, names)
	}
	return help.String()
}
