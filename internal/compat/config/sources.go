package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const (
	configFile = "config-file"
	envPrefix  = "ETCD_"
)

// given holds the text of the settings that the operator gave, by name.
type given map[string]entry

// entry is one setting's text, and where it came from.
type entry struct {
	text string
	// origin spells the setting as the operator did, for messages.
	origin string
	// etcdSkips says that it comes from a key of the file that etcd would not read. Such a file
	// starts etcd, so a bad value here is ignored with a notice, unless the setting is essential.
	etcdSkips bool
}

func (g given) has(name string) bool {
	_, ok := g[name]
	return ok
}

// origin returns a setting's name as the operator wrote it, or else as a flag.
func (g given) origin(name string) string { return cmp.Or(g[name].origin, "--"+name) }

// source is origin for a message in which the setting may have its default value.
func (g given) source(name string) string {
	if !g.has(name) {
		return "the default --" + name
	}
	return g.origin(name)
}

// table is a list of settings, such as all of a member's or a store's.
type table []setting

// kinds returns the kind of every name that may be given, older names included.
func (t table) kinds() map[string]kind {
	kinds := map[string]kind{}
	for _, s := range t {
		kinds[s.name] = s.kind
	}
	for older, now := range olderNames {
		if k, ok := kinds[now]; ok {
			kinds[older] = k
		}
	}
	return kinds
}

// flagValue is a pflag.Value that only keeps a flag's text, for the table to parse later.
type flagValue struct {
	kind kind
	text string
}

func (v *flagValue) String() string { return v.text }

func (v *flagValue) Set(text string) error {
	if v.kind == gatesKind && v.text != "" {
		text = v.text + "," + text
	}
	v.text = text
	return nil
}

func (v *flagValue) Type() string {
	if v.kind == boolKind {
		return "bool"
	}
	return "string"
}

func (v *flagValue) IsBoolFlag() bool { return v.kind == boolKind }

// AddFlags defines a flag for every setting of a member.
func AddFlags(flags *pflag.FlagSet) { new(draft).memberSettings().addFlags(flags) }

func (t table) addFlags(flags *pflag.FlagSet) {
	kinds := t.kinds()
	add := func(name, defaultText, usage string) {
		f := flags.VarPF(&flagValue{kinds[name], defaultText}, name, "", usage)
		f.Hidden = usage == ""
		if kinds[name] == boolKind {
			f.NoOptDefVal = "true"
		}
		delete(kinds, name)
	}
	for _, s := range t {
		add(s.name, s.defaultText, s.usage)
	}
	// What is left in kinds is the older names, which become hidden flags.
	for older := range kinds {
		add(older, "", "")
	}
}

// TwoDashes rewrites -name as --name for each setting in a command line. etcd uses Go's flag
// package, which accepts both, and pflag does not.
func TwoDashes(args []string) []string {
	kinds := new(draft).memberSettings().kinds()
	maps.Copy(kinds, new(draft).storeSettings().kinds())
	kinds["help"], kinds["version"] = boolKind, boolKind
	args = slices.Clone(args)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		word, isFlag := strings.CutPrefix(args[i], "-")
		word = strings.TrimPrefix(word, "-")
		name, _, hasValue := strings.Cut(word, "=")
		k, known := kinds[name]
		if !isFlag || !known {
			continue
		}
		args[i] = "--" + word
		if !hasValue && k != boolKind {
			// The next argument is this flag's value, even if it looks like a flag.
			i++
		}
	}
	return args
}

// gather collects the settings' texts into d.given, with etcd's precedence. If there is a
// configuration file, only that counts. Otherwise a setting may be a flag or a variable, but not
// both.
func (d *draft) gather(t table, flags *pflag.FlagSet, environ []string) (err error) {
	kinds := t.kinds()
	onLine := given{}
	flags.Visit(func(f *pflag.Flag) {
		if _, ok := kinds[f.Name]; ok {
			onLine[f.Name] = entry{text: f.Value.String(), origin: "--" + f.Name}
		}
	})
	inEnv := d.variables(kinds, environ)

	if path := cmp.Or(onLine[configFile].text, inEnv[configFile].text); path != "" {
		var overridden []string
		for _, g := range []given{onLine, inEnv} {
			delete(g, configFile)
			for _, e := range g {
				overridden = append(overridden, e.origin)
			}
		}
		slices.Sort(overridden)
		if len(overridden) > 0 {
			d.Notices = append(d.Notices, Notice{ignoredSetting, strings.Join(overridden, ", "), "with a configuration file, only the file counts"})
		}
		d.fromFile = true
		var notices []Notice
		d.given, notices, err = readFile(path, t)
		d.Notices = append(d.Notices, notices...)
		if len(d.given) == 0 {
			d.Notices = append(d.Notices, Notice{"using the defaults", path, "the configuration file has no settings"})
		}
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(inEnv)) {
		if onLine.has(name) {
			return errorf("both --%s and %s are set; leave one out", name, inEnv[name].origin)
		}
		onLine[name] = inEnv[name]
	}
	d.given = onLine
	return nil
}

// variables returns the settings in the environment. An unknown ETCD_ variable gets only a notice,
// since container images and Kubernetes set many of their own.
func (d *draft) variables(kinds map[string]kind, environ []string) given {
	names := map[string]string{}
	found := given{}
	for name := range kinds {
		names[Variable(envPrefix, name)] = name
	}
	for _, pair := range environ {
		variable, text, _ := strings.Cut(pair, "=")
		// A shell that reads variables from a file with Windows line ends keeps the carriage
		// returns.
		text = strings.TrimSuffix(text, "\r")
		if name, ok := names[variable]; ok && text != "" {
			found[name] = entry{text: text, origin: variable}
		} else if !ok && strings.HasPrefix(variable, envPrefix) {
			d.Notices = append(d.Notices, Notice{"unrecognized environment variable", variable, "no setting has this name"})
		}
	}
	return found
}

// Variable returns the name of a flag's environment variable.
func Variable(prefix, flag string) string {
	return prefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}
