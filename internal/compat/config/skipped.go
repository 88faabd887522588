package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A key of the file that is not honoured normally gets only a notice. The file
// is refused if the key seems to ask for an essential setting, of which there are
// two kinds. Without a protection, such as a trusted authority, the node would be
// open to strangers. Without its data-dir or wal-dir, it would start empty.

// skippedKey is a key that is not honoured, and the setting that it seems to ask for.
type skippedKey struct{ origin, name, text, reason string }

// protections maps each setting that keeps someone out to the other settings that would give the
// same protection.
var protections = func() map[string][]string {
	all := map[string][]string{"cipher-suites": nil, "tls-min-version": nil, "cors": nil, "host-whitelist": nil}
	for _, s := range []side{clientSide, peerSide} {
		cert := s.prefix + "cert-file"
		auto := s.prefix + "auto-tls"
		authority := s.prefix + "trusted-ca-file"
		names := s.certPrefix + "cert-allowed-cn"
		hosts := s.certPrefix + "cert-allowed-hostname"
		all[cert], all[s.prefix+"key-file"], all[auto] = nil, nil, []string{cert}
		all[authority], all[s.auth], all[s.certPrefix+"crl-file"] = nil, []string{authority}, nil
		all[names] = []string{hosts}
		all[hosts] = []string{names}
		all["listen-"+s.certPrefix+"urls"] = nil
	}
	return all
}()

func isDirectory(name string) bool { return name == "data-dir" || name == "wal-dir" }

// essential reports whether a setting is one that must not be dropped in silence.
func essential(name string) bool {
	_, protects := protections[presentName(name)]
	return protects || isDirectory(name)
}

// asksFor reports whether a value of an essential setting asks for anything. One such as "false"
// does not, so skipping it loses nothing.
func asksFor(name, text string) bool {
	switch {
	case isDirectory(name):
		return text != ""
	case strings.HasPrefix(name, "listen-"):
		return strings.Contains(strings.ToLower(text), "s://")
	default:
		return !slices.Contains([]string{"", "false", "no", "n", "off", "0", "*", "tls1.2"}, strings.ToLower(text))
	}
}

// checkSkipped refuses a file if a skipped key asks for something essential that no other key gives.
func (f *file) checkSkipped(chosen given) error {
	has := func(name string) bool {
		for other, e := range chosen {
			if presentName(other) == name && asksFor(name, e.text) {
				return true
			}
		}
		return false
	}
	for _, k := range f.skipped {
		if _, known := f.keys.kinds[k.name]; !known || !essential(k.name) || !asksFor(k.name, k.text) || has(k.name) || slices.ContainsFunc(protections[k.name], has) {
			continue
		}
		if isDirectory(k.name) {
			return errorf("%s seems to name the --%s, and this node would start in another directory: %s", k.origin, k.name, k.reason)
		}
		return errorf("%s seems to ask for the protection of --%s, and this node would go without it: %s", k.origin, k.name, k.reason)
	}
	return nil
}

// skipUnknown skips a key that names no setting, with a notice that suggests the nearest.
func (f *file) skipUnknown(at location, p pair) {
	nearest, near := f.keys.nearest(at.section, strings.ToLower(p.key))
	reason := fmt.Sprintf("there is no such setting, and the nearest is %q", nearest)
	if near {
		reason = fmt.Sprintf("there is no such setting; did you mean %q?", nearest)
	}
	f.notices = append(f.notices, Notice{ignoredKey, f.origin(at, p), reason})
	// Two kinds of key ask for no protection of this node: one with an anchor, which is there to be
	// used elsewhere, and those of the discovery service's TLS.
	if p.value.Anchor == "" && !strings.HasPrefix(at.section, discoverySection) {
		f.noteSkipped(at, p, reason)
	}
}

// skipDocument skips a YAML document after the first, as etcd does. It may be meant for another
// member, so its keys are not honoured.
func (f *file) skipDocument(root *yaml.Node) {
	reason := fmt.Sprintf("a second document starts at line %d, and only the first counts", root.Line)
	f.notices = append(f.notices, Notice{"ignored the end of the configuration file", f.path, reason})
	f.noteAllSkipped(location{}, root, reason)
}

// noteSkipped records, for checkSkipped, which setting a skipped key seems to ask for. If the key
// holds a mapping, it does so for the keys in that.
func (f *file) noteSkipped(at location, p pair, reason string) {
	key := strings.ToLower(p.key)
	nearest, near := f.keys.nearest(at.section, key)
	if p.value.Kind == yaml.MappingNode {
		inner := location{section: at.section, written: at.written + p.key + "."}
		if near && f.keys.sections[nearest] {
			inner.section = nearest + "."
		} else if strings.Contains(key, "peer") {
			inner.section = peerSection
		}
		f.noteAllSkipped(inner, p.value, reason)
		return
	}
	name := cmp.Or(f.keys.names[at.section+key], f.keys.misplaced(at.section, key))
	// A key with "crl" is not taken for a typo of an inessential setting. client-crl-file is near
	// to client-cert-file, but asks for a protection.
	if name == "" && near && (essential(f.keys.names[nearest]) || !strings.Contains(key, "crl")) {
		name = f.keys.names[nearest]
	}
	text, _ := valueText(listKind, p.value)
	f.skipped = append(f.skipped, skippedKey{f.origin(at, p), presentName(cmp.Or(name, guessByWords(at.section, key))), text, reason})
}

func (f *file) noteAllSkipped(at location, mapping *yaml.Node, reason string) {
	pairs, _ := f.visited.pairs(mapping) // If it is not a mapping, it has no keys to note.
	for _, p := range pairs {
		f.noteSkipped(at, p, reason)
	}
}

var (
	directoryKey = regexp.MustCompile(`^(?:etcd.?)?(data|wal).?(?:dir|path|folder|$)`)
	notLetters   = regexp.MustCompile(`[^a-z]+`)
)

// guessByWords returns the essential setting that a key's words suggest, or "". It recognises keys
// such as "data-path" and "require-client-cert".
func guessByWords(section, key string) string {
	if found := directoryKey.FindStringSubmatch(key); found != nil {
		return found[1] + "-dir"
	}
	words := notLetters.Split(key, -1)
	says := func(some ...string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return slices.Contains(some, w) })
	}
	s := clientSide
	if section == peerSection || says("peer") {
		s = peerSide
	}
	aboutTLS := section == peerSection || section == clientSection || says("tls", "ssl", "cert", "certs", "certificate", "client", "peer")
	switch {
	case says("skip", "insecure", "disable", "discovery"):
	case says("crl"):
		return s.certPrefix + "crl-file"
	case says("cipher", "ciphers"):
		return "cipher-suites"
	case says("cn", "cns"), says("allowed") && (aboutTLS || says("hostname")):
		return s.certPrefix + "cert-allowed-cn"
	case says("ca", "cacert", "cafile"):
		return s.prefix + "trusted-ca-file"
	case says("mtls"), aboutTLS && says("auth", "authentication", "verify", "require", "required"):
		return s.auth
	case aboutTLS && says("min"):
		return "tls-min-version"
	case says("tls", "ssl", "cert", "certfile", "certificate"):
		return s.prefix + "auto-tls"
	}
	return ""
}
