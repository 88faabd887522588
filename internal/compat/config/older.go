package config

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
)

// olderSettings returns the boolean flags of older etcds that have since become feature gates or a
// log level.
func (d *draft) olderSettings() []setting {
	older := func(name, now string, set func(on bool)) setting {
		return setting{name: name, value: value{boolKind, func(text string) error {
			on, err := parseBool(text)
			if err != nil {
				return err
			}
			d.Notices = append(d.Notices, olderSpelling(d.given.origin(name), now))
			set(on)
			return nil
		}}}
	}
	gate := func(name, gate string) setting {
		return older(name, "--feature-gates="+gate, func(on bool) {
			d.setGate(gate, on)
		})
	}
	return []setting{
		gate("experimental-initial-corrupt-check", "InitialCorruptCheck"),
		gate("experimental-compact-hash-check-enabled", "CompactHashCheck"),
		gate("experimental-enable-lease-checkpoint", "LeaseCheckpoint"),
		gate("experimental-enable-lease-checkpoint-persist", "LeaseCheckpointPersist"),
		gate("experimental-stop-grpc-service-on-defrag", "StopGRPCServiceOnDefrag"),
		gate("experimental-txn-mode-write-with-shared-buffer", "TxnModeWriteWithSharedBuffer"),
		gate("experimental-set-member-localaddr", "SetMemberLocalAddr"),
		older("debug", "--log-level=debug", func(on bool) {
			if on {
				d.LogLevel = slog.LevelDebug
			}
		}),
	}
}

// olderNames gives the present name of each setting that has been renamed.
var olderNames = func() map[string]string {
	names := map[string]string{"ca-file": "trusted-ca-file", "peer-ca-file": "peer-trusted-ca-file", "log-output": "log-outputs"}
	for _, name := range []string{
		"backend-bbolt-freelist-type", "bootstrap-defrag-threshold-megabytes", "compact-hash-check-time", "compaction-batch-limit",
		"compaction-sleep-interval", "corrupt-check-time", "distributed-tracing-address", "distributed-tracing-instance-id",
		"distributed-tracing-sampling-rate", "distributed-tracing-service-name", "downgrade-check-time", "enable-distributed-tracing",
		"max-learners", "memory-mlock", "peer-skip-client-san-verification", "snapshot-catchup-entries", "warning-apply-duration",
		"warning-unary-request-duration", "watch-progress-notify-interval",
	} {
		names["experimental-"+name] = name
	}
	return names
}()

func presentName(name string) string { return cmp.Or(olderNames[name], name) }

// rename moves what was given under an older name to the present one. It accepts both names
// together if their values agree, as they often do in old files.
func (d *draft) rename(t table) error {
	for _, older := range slices.Sorted(maps.Keys(olderNames)) {
		e, ok := d.given[older]
		if !ok {
			continue
		}
		now := olderNames[older]
		origin := d.given.origin(older)
		if d.given.has(now) && d.given[now].text != e.text {
			return errorf("%s and %s are the same setting; leave the first out", origin, d.given.origin(now))
		}
		d.given[now] = entry{e.text, origin, e.etcdSkips}
		// A setting that is ignored gets a notice of its own, and needs no second one.
		if slices.ContainsFunc(t, func(s setting) bool { return s.name == now && s.usage != "" }) {
			d.Notices = append(d.Notices, olderSpelling(origin, "--"+now))
		}
	}
	return nil
}

func olderSpelling(origin, now string) Notice {
	return Notice{"accepted an older spelling of a setting", origin, "it is now " + now}
}
