package differential

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// outcomes counts the kinds of answer that a run reached. Two servers agree trivially about what
// neither is asked, so a run that misses a required kind fails.
type outcomes map[string]int

const (
	noKey          = "etcdserver: key is not provided"
	keyNotFound    = "etcdserver: key not found"
	leaseNotFound  = "etcdserver: requested lease not found"
	valueProvided  = "etcdserver: value is provided"
	leaseProvided  = "etcdserver: lease is provided"
	badSort        = "etcdserver: invalid sort option"
	tooLarge       = "etcdserver: request is too large"
	compacted      = "etcdserver: mvcc: required revision has been compacted"
	futureRevision = "etcdserver: mvcc: required revision is a future revision"
)

var requiredOutcomes = map[string][]string{
	"Put": {
		"prev_kv", "value kept", "lease kept", "long key", "large value",
		noKey, keyNotFound, leaseNotFound, valueProvided, leaseProvided, tooLarge,
		"grpc: received message larger than max (N vs. N)",
	},
	"DeleteRange": {"nothing", "many", "prev_kvs", noKey},
	"Range": {
		"nothing", "count only", "more", "filtered", "keys only", "serializable", "in the past",
		"at the compaction point", "descending", "sorted as etcd sorts", "long key",
		noKey, badSort, compacted, futureRevision,
	},
	"RangeStream": {
		"more", "several chunks", compacted,
		"RangeStream does not support custom sort orders", "RangeStream does not support revision filters",
	},
	"Txn": {
		"succeeded true, wrote true", "succeeded true, wrote false", "succeeded false, wrote true", "succeeded false, wrote false",
		"nested succeeded true", "nested succeeded false", "range compare true", "range compare false",
		"read its own write", "one key in both arms", "at the limit of operations",
		noKey, keyNotFound, leaseNotFound, valueProvided, leaseProvided, badSort, compacted, futureRevision,
		"etcdserver: duplicate key given in txn request", "etcdserver: too many operations in txn request",
	},
	"Compact": {"physical", "logical", compacted, futureRevision},
	"LeaseGrant": {
		"chosen ID", "generated ID", "TTL raised", "etcdserver: lease already exists", "etcdserver: too large lease TTL",
	},
	"LeaseRevoke":     {"keys deleted", "no keys", leaseNotFound},
	"LeaseKeepAlive":  {"renewed", "unknown"},
	"LeaseTimeToLive": {"keys", "unknown"},
	"LeaseLeases":     {"several"},
	"Watch": {
		"PUT event", "DELETE event", "prev_kv", "fragments", "chosen ID", "progress", "progress withheld",
		"events of a key", "events of a prefix", "events of a range", "events of all keys from one",
		"events from now", "events from history", "events through a filter", "no prev_kv at the compaction point",
		"cancelled", "cancelled by compaction", "cancel of an unknown ID",
		compacted, "mvcc: watcher range is empty", "mvcc: duplicate watch ID provided on the WatchStream",
	},
	"difference": {
		"ties in key order", "the whole range sorted", "an overlap that etcd misses",
	},
}

func (o outcomes) note(kind string) { o[kind]++ }

func (o outcomes) noteIf(occurred bool, kind string) {
	if occurred {
		o.note(kind)
	}
}

func (o outcomes) missing() []string {
	var missing []string
	for group, kinds := range requiredOutcomes {
		for _, kind := range kinds {
			if name := group + ": " + kind; o[name] == 0 {
				missing = append(missing, name)
			}
		}
	}
	slices.Sort(missing)
	return missing
}

func (o outcomes) String() string {
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(o)) {
		fmt.Fprintf(&text, "%8d  %s\n", o[kind], kind)
	}
	return text.String()
}
