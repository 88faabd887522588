package config

import (
	"slices"

	"github.com/spf13/pflag"
)

// Store is a store's settings. Of a member's it has the name, the directory,
// the peer listeners, the timing of Raft and the log level.
type Store struct {
	*Config
	// Join is members' client URLs.
	Join URLs
}

// storeRequired have no defaults: a member's would collide with a member on the same machine.
var storeRequired = []struct{ name, usage string }{
	{"join", "client `URLs` of one or more members"},
	{"name", "the `name` under which this store was added"},
	{"listen-peer-urls", "`URLs` to accept other nodes on"},
}

var storeOptional = []string{"data-dir", "heartbeat-interval", "election-timeout", "log-level"}

// AddStoreFlags defines a flag for every setting of a store.
func AddStoreFlags(flags *pflag.FlagSet) {
	for _, s := range storeRequired {
		flags.String(s.name, "", s.usage)
	}
	for _, s := range settings {
		if slices.Contains(storeOptional, s.name) {
			flags.String(s.name, s.fallback, s.usage)
		}
	}
}

// ParseStore is Parse for a store.
func ParseStore(given map[string]string) (*Store, error) {
	for _, s := range storeRequired {
		if _, ok := given[s.name]; !ok {
			return nil, errorf("a store needs --%s; hmetcd store add prints the whole command", s.name)
		}
	}
	join, err := Endpoints(given["join"])
	if err != nil {
		return nil, errorf("invalid --join %q: %v", given["join"], err)
	}
	c, err := Parse(given)
	if err != nil {
		return nil, err
	}
	return &Store{c, join}, nil
}
