package config

import (
	"errors"
)

const (
	noBbolt        = "it tunes bbolt, which hmetcd does not store its keys in"
	noV2           = "there is no v2 API"
	noProxy        = "there is no v2 proxy"
	noDiscovery    = "there is no discovery service; use --initial-cluster or --discovery-srv"
	noTracing      = "there is no distributed tracing"
	etcdIgnoresToo = "etcd ignores it too"
)

// unsupportedSettings returns etcd's settings for what hmetcd does not have. Those that only tune
// or observe etcd are ignored with a notice. Those that would make the node join a different
// cluster, or act as a proxy, are refused.
func (d *draft) unsupportedSettings() (all []setting) {
	ignored := func(k kind, reason string, names ...string) {
		for _, name := range names {
			all = append(all, setting{name: name, value: value{k, func(string) error {
				d.ignore(name, reason)
				return nil
			}}})
		}
	}
	ignored(textKind, noBbolt, "backend-batch-interval", "backend-batch-limit", "backend-bbolt-freelist-type", "bootstrap-defrag-threshold-megabytes")
	ignored(boolKind, noBbolt, "memory-mlock")
	ignored(textKind, "logs and snapshots are deleted as soon as nothing needs them", "max-wals", "max-snapshots")
	ignored(textKind, "a compaction does not work in batches", "compaction-batch-limit", "compaction-sleep-interval")
	ignored(textKind, "connections between nodes are watched by pings", "raft-read-timeout", "raft-write-timeout")
	ignored(textKind, "slow requests are not logged; see the metrics", "warning-apply-duration", "warning-unary-request-duration")
	ignored(textKind, "there is no downgrade to watch", "downgrade-check-time")
	ignored(textKind, "a member serves as soon as it has joined a quorum", "experimental-wait-cluster-ready-timeout")
	ignored(textKind, "there is one logger", "logger", "log-package-levels")
	ignored(textKind, "a member opens no connections to client URLs", "client-cert-file", "client-key-file")
	ignored(boolKind, "the address that a client connects from is never checked", "skip-client-san-verification")
	ignored(boolKind, "pre-vote is always on", "pre-vote")
	ignored(boolKind, "the timing of the first election is fixed", "initial-election-tick-advance")
	ignored(boolKind, "every write is synced before it is acknowledged", "unsafe-no-fsync")
	ignored(boolKind, noV2, "enable-v2")
	ignored(textKind, noV2, "v2-deprecation", "experimental-enable-v2v3")
	ignored(textKind, noProxy, "proxy-failure-wait", "proxy-refresh-interval", "proxy-dial-timeout", "proxy-write-timeout", "proxy-read-timeout")
	ignored(textKind, noTracing, "distributed-tracing-address", "distributed-tracing-service-name", "distributed-tracing-instance-id", "distributed-tracing-sampling-rate")
	ignored(textKind, noDiscovery, "discovery-token", "discovery-fallback", "discovery-proxy", "discovery-dial-timeout", "discovery-request-timeout", "discovery-keepalive-time",
		"discovery-keepalive-timeout", "discovery-cert", "discovery-key", "discovery-cacert", "discovery-user", "discovery-password")
	ignored(boolKind, noDiscovery, "discovery-insecure-transport", "discovery-insecure-skip-tls-verify")
	ignored(boolKind, etcdIgnoresToo, "cluster-active-size", "cluster-remove-delay", "cluster-sync-interval", "config", "force", "max-result-buffer", "max-retry-attempts",
		"peer-heartbeat-interval", "peer-election-timeout", "retry-interval", "snapshot", "v", "vv", "test.coverprofile", "test.outputdir")

	return append(all,
		setting{name: "discovery", value: refused(textKind, noDiscovery, isEmpty)},
		setting{name: "discovery-endpoints", value: value{listKind, d.checkDiscovery}},
		setting{name: "proxy", value: refused(textKind, noProxy, func(text string) bool { return text == "off" || isEmpty(text) || isFalse(text) })},
		setting{name: "enable-distributed-tracing", value: value{boolKind, d.ignoreTracing}},
	)
}

// checkDiscovery leaves the refusal of --discovery-endpoints to Bootstrap, since etcd asks that
// service only at a member's first start. If etcd would skip the key, the error here makes read
// drop it with a notice.
func (d *draft) checkDiscovery(string) error {
	if d.given["discovery-endpoints"].etcdSkips {
		return errors.New(noDiscovery)
	}
	return nil
}

func (d *draft) ignoreTracing(text string) error {
	on, err := parseBool(text)
	if on {
		d.ignore("enable-distributed-tracing", noTracing)
	}
	return err
}

// refused returns a value that fails with the reason, unless off says that its text asks for
// nothing.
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
	on, err := parseBool(text)
	return err == nil && !on
}
