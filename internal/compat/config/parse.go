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

// Parse is Load for settings that are keyed by their flags' names.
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

// read fills in the draft from what was given, and from the defaults.
func (d *draft) read(t table) error {
	if err := d.rename(t); err != nil {
		return err
	}
	for _, s := range t {
		e, ok := d.given[s.name]
		if !ok && s.fallback == "" {
			continue
		} else if !ok {
			e.text = s.fallback
		}
		err := s.set(e.text)
		switch _, usable := errors.AsType[approximation](err); {
		case err == nil:
		case usable && d.fromFile:
			d.Notices = append(d.Notices, Notice{"using the nearest value that is possible", e.origin, err.Error()})
		case e.unread && !essential(s.name):
			d.ignore(s.name, err.Error())
			if delete(d.given, s.name); s.fallback != "" {
				_ = s.set(s.fallback) // Every default is valid.
			}
		default:
			return errorf("invalid %s %q: %v", d.given.origin(s.name), e.text, err)
		}
	}
	return nil
}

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
	d.AdvertiseClientURLs = reachable(d.AdvertiseClientURLs, defaultClientURL, d.ListenClientURLs, host)
	d.AdvertisePeerURLs = reachable(d.AdvertisePeerURLs, defaultPeerURL, d.ListenPeerURLs, host)
	if err := d.settleInitialCluster(); err != nil {
		return nil, err
	}
	return &d.Config, nil
}

func (d *draft) checkClientURLs() error {
	// etcd asks this of flags and variables, but not of a file.
	if d.given.has("listen-client-urls") && !d.given.has("advertise-client-urls") && !d.fromFile {
		return errorf("--listen-client-urls is set but --advertise-client-urls is not; set it to the URLs that clients should use")
	}
	return nil
}

// settleNode settles what members and stores have in common.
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

// settleMergeBytes lets the default follow a small split size down, far enough
// that the halves of a split are not merged again.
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
