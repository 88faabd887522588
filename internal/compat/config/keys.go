package config

import (
	"maps"
	"slices"
	"strings"
)

// The prefixes of the keys in etcd's sections.
const (
	clientSection    = "client-transport-security."
	peerSection      = "peer-transport-security."
	socketSection    = "socket-options."
	discoverySection = "discovery-config."
)

// nestedKeys gives the setting for each key that etcd's file puts inside a section.
var nestedKeys = map[string]string{
	"client-transport-security.cert-file":                    "cert-file",
	"client-transport-security.key-file":                     "key-file",
	"client-transport-security.client-cert-file":             "client-cert-file",
	"client-transport-security.client-key-file":              "client-key-file",
	"client-transport-security.client-cert-auth":             "client-cert-auth",
	"client-transport-security.trusted-ca-file":              "trusted-ca-file",
	"client-transport-security.ca-file":                      "ca-file",
	"client-transport-security.auto-tls":                     "auto-tls",
	"client-transport-security.crl-file":                     "client-crl-file",
	"client-transport-security.allowed-cn":                   "client-cert-allowed-cn",
	"client-transport-security.allowed-hostname":             "client-cert-allowed-hostname",
	"client-transport-security.skip-client-san-verification": "skip-client-san-verification",

	"peer-transport-security.cert-file":                    "peer-cert-file",
	"peer-transport-security.key-file":                     "peer-key-file",
	"peer-transport-security.client-cert-file":             "peer-client-cert-file",
	"peer-transport-security.client-key-file":              "peer-client-key-file",
	"peer-transport-security.client-cert-auth":             "peer-client-cert-auth",
	"peer-transport-security.trusted-ca-file":              "peer-trusted-ca-file",
	"peer-transport-security.ca-file":                      "peer-ca-file",
	"peer-transport-security.auto-tls":                     "peer-auto-tls",
	"peer-transport-security.crl-file":                     "peer-crl-file",
	"peer-transport-security.allowed-cn":                   "peer-cert-allowed-cn",
	"peer-transport-security.allowed-hostname":             "peer-cert-allowed-hostname",
	"peer-transport-security.skip-client-san-verification": "peer-skip-client-san-verification",

	"socket-options.reuse-port":    "socket-reuse-port",
	"socket-options.reuse-address": "socket-reuse-address",

	"discovery-config.token":            "discovery-token",
	"discovery-config.client.endpoints": "discovery-endpoints",
}

// keys says what each key of a member's or a store's file means. Its maps are indexed by a key's
// path in lower case, such as "socket-options.reuse-port", except for kinds, which is indexed by a
// setting's name.
type keys struct {
	kinds map[string]kind
	// names gives the setting of each key that is in its proper place.
	names map[string]string
	// sections are the keys that hold others.
	sections map[string]bool
	// strict holds the keys whose bad values are errors: those that etcd 3.7 reads for a setting
	// that we have too, and those of our own settings.
	strict map[string]bool
}

func keysOf(t table) keys {
	k := keys{t.kinds(), map[string]string{}, map[string]bool{}, map[string]bool{}}
	delete(k.kinds, configFile)
	for name := range k.kinds {
		k.names[name] = name
	}
	for _, s := range t {
		k.strict[s.name] = s.usage != ""
	}
	for key, name := range nestedKeys {
		if _, ok := k.kinds[name]; ok {
			k.names[key], k.sections[key[:strings.LastIndexByte(key, '.')]] = name, true
			k.strict[key] = olderNames[name] == ""
			k.strict[name] = false
		}
	}
	return k
}

// misplaced returns the setting that a key plainly means although it is not in its proper section,
// or "" if there is none.
func (k keys) misplaced(section, key string) (name string) {
	// inSection turns a prefix into a section, so that peer-allowed-cn is tried as
	// peer-transport-security.allowed-cn.
	inSection := func(prefix, section string) string {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			return section + rest
		}
		return ""
	}
	guesses := []string{inSection("peer-", peerSection)}
	switch {
	case section == "":
		guesses = append(guesses, key, socketSection+key, inSection("client-", clientSection))
	case section == peerSection && strings.HasPrefix(key, "client-"):
		return "" // In the peers' section, such a key could be meant for either side.
	case section == peerSection:
		guesses = append(guesses, key, "peer-"+key)
	case section == clientSection:
		guesses = append(guesses, key, "client-"+key, inSection("client-", clientSection))
	case section == socketSection:
		guesses = append(guesses, key)
	default:
		return ""
	}
	for _, guess := range guesses {
		if name, ok := k.names[guess]; ok {
			return name
		}
	}
	return ""
}

// nearest returns the known key that is most like an unknown one, and whether it is so near that
// the unknown one is probably a typo for it.
func (k keys) nearest(section, key string) (known string, near bool) {
	// People paste the names of flags and variables, so their dashes, underscores and prefix are
	// forgiven.
	key = strings.TrimPrefix(strings.Trim(strings.ReplaceAll(key[:min(len(key), 100)], "_", "-"), "- "), "etcd-")
	least := 2.0
	for _, candidate := range slices.Concat(slices.Sorted(maps.Keys(k.names)), slices.Sorted(maps.Keys(k.sections))) {
		// The key is compared with the keys of its own section, and with the names of flags that
		// would be understood there.
		short, inSection := strings.CutPrefix(candidate, section)
		ambiguous := !inSection && (k.names[section+short] != "" || k.misplaced(section, short) == "" && !k.sections[short])
		if ambiguous || strings.Contains(short, ".") {
			continue
		}
		d := distance(key, short)
		if score := float64(d) / float64(max(len(key), len(short))); score < least {
			known = candidate
			near = d <= min(len(short)/4, 3)
			least = score
		}
	}
	return known, near
}

// distance returns the edit distance from a to b: the number of bytes to insert, delete, replace or
// swap with a neighbour.
func distance(a, b string) int {
	older := make([]int, len(b)+1)
	last := make([]int, len(b)+1)
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, last, row = last, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(last[j], last[j+1], row[j]) + 1
			if a[i] == b[j] {
				row[j+1] = last[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
