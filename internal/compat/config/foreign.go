package config

import (
	"errors"
)

const (
	noBbolt     = "it tunes bbolt, which hmetcd does not store its keys in"
	noV2        = "there is no v2 API"
	noProxy     = "there is no v2 proxy"
	noDiscovery = "there is no discovery service; use --initial-cluster or --discovery-srv"
	noTracing   = "there is no distributed tracing"
	dead        = "etcd ignores it too"
)

// foreignSettings are etcd's settings for what hmetcd does not have. Those that
// only tune or observe are ignored with a notice. Those that ask for another cluster are refused.
func (d *draft) foreignSettings() (all []setting) {
	ignored := func(k kind, reason string, names ...string) {
		for _, name := range names {
			all = append(all, setting{name: name, value: value{k, func(string) error {
				d.ignore(name, reason)
				return nil
			}}})
		}
	}
	ignored(anything, noBbolt, "backend-batch-interval", "backend-batch-limit", "backend-bbolt-freelist-type", "bootstrap-defrag-threshold-megabytes")
	ignored(switched, noBbolt, "memory-mlock")
	ignored(anything, "logs and snapshots are deleted as soon as nothing needs them", "max-wals", "max-snapshots")
	ignored(anything, "a compaction does not work in batches", "compaction-batch-limit", "compaction-sleep-interval")
	ignored(anything, "connections between nodes are watched by pings", "raft-read-timeout", "raft-write-timeout")
	ignored(anything, "slow requests are not logged; see the metrics", "warning-apply-duration", "warning-unary-request-duration")
	ignored(anything, "there is no downgrade to watch", "downgrade-check-time")
	ignored(anything, "a member serves as soon as it has joined a quorum", "experimental-wait-cluster-ready-timeout")
	ignored(anything, "there is one logger", "logger", "log-package-levels")
	ignored(anything, "a member opens no connections to client URLs", "client-cert-file", "client-key-file")
	ignored(switched, "the address that a client connects from is never checked", "skip-client-san-verification")
	ignored(switched, "pre-vote is always on", "pre-vote")
	ignored(switched, "the timing of the first election is fixed", "initial-election-tick-advance")
	ignored(switched, "every write is synced before it is acknowledged", "unsafe-no-fsync")
	ignored(switched, noV2, "enable-v2")
	ignored(anything, noV2, "v2-deprecation", "experimental-enable-v2v3")
	ignored(anything, noProxy, "proxy-failure-wait", "proxy-refresh-interval", "proxy-dial-timeout", "proxy-write-timeout", "proxy-read-timeout")
	ignored(anything, noTracing, "distributed-tracing-address", "distributed-tracing-service-name", "distributed-tracing-instance-id", "distributed-tracing-sampling-rate")
	ignored(anything, noDiscovery, "discovery-token", "discovery-fallback", "discovery-proxy", "discovery-dial-timeout", "discovery-request-timeout", "discovery-keepalive-time",
		"discovery-keepalive-timeout", "discovery-cert", "discovery-key", "discovery-cacert", "discovery-user", "discovery-password")
	ignored(switched, noDiscovery, "discovery-insecure-transport", "discovery-insecure-skip-tls-verify")
	ignored(switched, dead, "cluster-active-size", "cluster-remove-delay", "cluster-sync-interval", "config", "force", "max-result-buffer", "max-retry-attempts",
		"peer-heartbeat-interval", "peer-election-timeout", "retry-interval", "snapshot", "v", "vv", "test.coverprofile", "test.outputdir")

	return append(all,
		setting{name: "discovery", value: refused(anything, noDiscovery, isEmpty)},
		setting{name: "discovery-endpoints", value: value{listed, d.checkDiscovery}},
		setting{name: "proxy", value: refused(anything, noProxy, func(text string) bool { return text == "off" || isEmpty(text) || isFalse(text) })},
		setting{name: "enable-distributed-tracing", value: value{switched, d.ignoreTracing}},
	)
}

// checkDiscovery leaves the refusal to Bootstrap, since etcd asks the service only at a member's first start.
func (d *draft) checkDiscovery(string) error {
	if d.given["discovery-endpoints"].unread {
		return errors.New(noDiscovery)
	}
	return nil
}

func (d *draft) ignoreTracing(text string) error {
	on, err := truth(text)
	if on {
		d.ignore("enable-distributed-tracing", noTracing)
	}
	return err
}

// refused takes only the values that ask for nothing.
func refused(k kind, reason string, off func(string) bool) value {
	return value{k, func(text string) error {
		if off(text) {
			return nil
		}
		return errors.New(reason)
	}}
}

func isEmpty(text string) bool { return text == "" }

func isFalse(text string) bool {
	on, err := truth(text)
	return err == nil && !on
}
