package config

import (
	"cmp"
	"errors"

	"github.com/spf13/pflag"
)

const ignoredSetting = "ignored a setting"

// Load reads a member's settings from the flags that AddFlags defined, from
// the environment and from the configuration file. It fails with an *Error.
func Load(flags *pflag.FlagSet, environ []string) (*Config, error) {
	return load(flags, environ, defaultHost)
}

func load(flags *pflag.FlagSet, environ []string, host func() string) (*Config, error) {
	d := new(draft)
	if err := d.gather(d.memberSettings(), flags, environ); err != nil {
		return nil, err
	}
	return d.member(host)
}

// Parse is Load for settings that are given in a map, by their flags' names. It reads neither the
// environment nor a configuration file.
func Parse(texts map[string]string) (*Config, error) {
	d := &draft{Config: Config{given: given{}}}
	kinds := d.memberSettings().kinds()
	for name, text := range texts {
		if _, known := kinds[name]; !known {
			return nil, errorf("there is no setting %q; hmetcd --help lists them", name)
		}
		d.given[name] = entry{text: text}
	}
	return d.member(defaultHost)
}

// read parses each setting's text, or its default, into the draft. A bad value is an error, except
// in two cases where the same file would start etcd: a value that can be approximated, and a key
// that etcd skips. Those get a notice.
func (d *draft) read(t table) error {
	if err := d.rename(t); err != nil {
		return err
	}
	for _, s := range t {
		e, ok := d.given[s.name]
		if !ok && s.defaultText == "" {
			continue
		} else if !ok {
			e.text = s.defaultText
		}
		err := s.set(e.text)
		switch _, usable := errors.AsType[approximation](err); {
		case err == nil:
		case usable && d.fromFile:
			d.Notices = append(d.Notices, Notice{"using the nearest value that is possible", e.origin, err.Error()})
		case e.etcdSkips && !essential(s.name):
			d.ignore(s.name, err.Error())
			delete(d.given, s.name)
			if s.defaultText != "" {
				_ = s.set(s.defaultText) // Every default is valid.
			}
		default:
			return errorf("invalid %s %q: %v", d.given.origin(s.name), e.text, err)
		}
	}
	return nil
}

// ignore adds the notice that a setting has no effect.
func (d *draft) ignore(name, reason string) {
	d.Notices = append(d.Notices, Notice{ignoredSetting, d.given.origin(name), reason})
}

// member reads a member's settings and settles those that depend on others.
func (d *draft) member(host func() string) (*Config, error) {
	if err := d.read(d.memberSettings()); err != nil {
		return nil, err
	}
	if err := cmp.Or(d.checkClientURLs(), d.settleNode(), d.settleMergeBytes(), d.checkClientTLS()); err != nil {
		return nil, err
	}
	if err := d.Auth.Check(); err != nil {
		return nil, errorf("invalid %s: %v", d.given.origin("auth-token"), err)
	}
	d.Auth.ClientCertAuth = d.ClientTLS.ClientCertAuth
	d.settleCorruptCheck()
	d.SnapshotCount = cmp.Or(d.SnapshotCount, defaultSnapshotCount)
	d.CatchUpEntries = cmp.Or(d.CatchUpEntries, defaultCatchUpEntries)
	d.ProgressInterval = max(cmp.Or(d.ProgressInterval, defaultProgressInterval), minProgressInterval)
	d.AdvertiseClientURLs = replaceLocalhost(d.AdvertiseClientURLs, defaultClientURL, d.ListenClientURLs, host)
	d.AdvertisePeerURLs = replaceLocalhost(d.AdvertisePeerURLs, defaultPeerURL, d.ListenPeerURLs, host)
	if err := d.settleInitialCluster(); err != nil {
		return nil, err
	}
	return &d.Config, nil
}

func (d *draft) checkClientURLs() error {
	// etcd requires this of flags and variables, but not of a file.
	if d.given.has("listen-client-urls") && !d.given.has("advertise-client-urls") && !d.fromFile {
		return errorf("--listen-client-urls is set but --advertise-client-urls is not; set it to the URLs that clients should use")
	}
	return nil
}

// settleNode checks and completes the settings that members and stores share.
func (d *draft) settleNode() error {
	if d.ElectionTimeout < 5*d.Heartbeat {
		return errorf("%s, %d ms, is less than 5 times %s, %d ms; raise the first or lower the second",
			d.given.source("election-timeout"), d.ElectionTimeout.Milliseconds(), d.given.source("heartbeat-interval"), d.Heartbeat.Milliseconds())
	}
	d.DataDir = cmp.Or(d.DataDir, d.Name+".etcd")
	d.SelfSignedYears = cmp.Or(d.SelfSignedYears, 1)
	if d.rotateLog {
		if len(d.Log.Files()) != 1 {
			return errorf("--enable-log-rotation needs exactly one file among --log-outputs")
		}
		d.Log.Rotation = &d.rotation
	}
	return cmp.Or(d.checkVersions(), d.checkPeerTLS())
}

// settleMergeBytes lowers the default merge size to suit a small split size, far enough that the
// halves of a split are not merged again.
func (d *draft) settleMergeBytes() error {
	p := &d.Placement
	if !d.given.has("region-merge-bytes") {
		p.MergeBytes = min(p.MergeBytes, p.SplitBytes/6)
	}
	if p.MergeBytes > p.SplitBytes {
		return errorf("%s, %d, is above %s, %d, so a region could be due to merge and to split at once; lower the first or raise the second",
			d.given.source("region-merge-bytes"), p.MergeBytes, d.given.source("region-split-bytes"), p.SplitBytes)
	}
	return nil
}
