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

// given is the settings that the operator gave, by name.
type given map[string]entry

type entry struct {
	text string
	// origin spells the setting as the operator did, for messages.
	origin string
	// unread marks a key of the file that etcd would skip. A bad value in it is not worth a refusal.
	unread bool
}

func (g given) has(name string) bool {
	_, ok := g[name]
	return ok
}

func (g given) origin(name string) string { return cmp.Or(g[name].origin, "--"+name) }

// source is origin for a message that may be about a default.
func (g given) source(name string) string {
	if !g.has(name) {
		return "the default --" + name
	}
	return g.origin(name)
}

// table is the settings of a member or of a store.
type table []setting

// kinds has every name that may be given, the older ones too.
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

// flagValue keeps a flag's text for the table to read.
type flagValue struct {
	kind kind
	text string
}

func (v *flagValue) String() string { return v.text }

func (v *flagValue) Set(text string) error {
	if v.kind == gates && v.text != "" {
		text = v.text + "," + text
	}
	v.text = text
	return nil
}

func (v *flagValue) Type() string {
	if v.kind == switched {
		return "bool"
	}
	return "string"
}

func (v *flagValue) IsBoolFlag() bool { return v.kind == switched }

// AddFlags defines a flag for every setting of a member.
func AddFlags(flags *pflag.FlagSet) { new(draft).memberSettings().addFlags(flags) }

func (t table) addFlags(flags *pflag.FlagSet) {
	kinds := t.kinds()
	add := func(name, fallback, usage string) {
		f := flags.VarPF(&flagValue{kinds[name], fallback}, name, "", usage)
		f.Hidden = usage == ""
		if kinds[name] == switched {
			f.NoOptDefVal = "true"
		}
		delete(kinds, name)
	}
	for _, s := range t {
		add(s.name, s.fallback, s.usage)
	}
	for older := range kinds {
		add(older, "", "")
	}
}

// TwoDashes gives a second dash to each setting that has one, as Go's flag package allows and pflag does not.
func TwoDashes(args []string) []string {
	kinds := new(draft).memberSettings().kinds()
	maps.Copy(kinds, new(draft).storeSettings().kinds())
	kinds["help"], kinds["version"] = switched, switched
	args = slices.Clone(args)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		word, isFlag := strings.CutPrefix(args[i], "-")
		word = strings.TrimPrefix(word, "-")
		name, _, hasValue := strings.Cut(word, "=")
		k, known := kinds[name]
		if !isFlag || !known {
			continue
		}
		if args[i] = "--" + word; !hasValue && k != switched {
			i++
		}
	}
	return args
}

// gather applies etcd's precedence: a configuration file is all that counts,
// and without one a setting is a flag or a variable, but not both.
func (d *draft) gather(t table, flags *pflag.FlagSet, environ []string) (err error) {
	kinds, onLine := t.kinds(), given{}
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
		if slices.Sort(overridden); len(overridden) > 0 {
			d.Notices = append(d.Notices, Notice{ignoredSetting, strings.Join(overridden, ", "), "with a configuration file, only the file counts"})
		}
		d.fromFile = true
		var notices []Notice
		d.given, notices, err = readFile(path, t)
		if d.Notices = append(d.Notices, notices...); len(d.given) == 0 {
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

// variables only remarks on a name that it does not know, since images and Kubernetes set many of their own.
func (d *draft) variables(kinds map[string]kind, environ []string) given {
	names, found := map[string]string{}, given{}
	for name := range kinds {
		names[Variable(envPrefix, name)] = name
	}
	for _, pair := range environ {
		variable, text, _ := strings.Cut(pair, "=")
		// A shell keeps the Windows line ends of a file that it reads.
		text = strings.TrimSuffix(text, "\r")
		if name, ok := names[variable]; ok && text != "" {
			found[name] = entry{text: text, origin: variable}
		} else if !ok && strings.HasPrefix(variable, envPrefix) {
			d.Notices = append(d.Notices, Notice{"unrecognized environment variable", variable, "no setting has this name"})
		}
	}
	return found
}

// Variable is the name of a flag's environment variable.
func Variable(prefix, flag string) string {
	return prefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}
