package config

import (
	"fmt"
	"strings"
)

const (
	featureGates = "feature-gates"
	allAlpha     = "AllAlpha"
	notOurs      = "it tunes a part of etcd that hmetcd does not have"
)

// ignoredGates says, for each of etcd's feature gates that has no effect here, why it has none.
var ignoredGates = map[string]string{
	"LeaseCheckpoint":              "an election never restarts a lease",
	"LeaseCheckpointPersist":       "an election never restarts a lease",
	"StopGRPCServiceOnDefrag":      "defragmenting blocks no request",
	"TxnModeWriteWithSharedBuffer": notOurs,
	"FastLeaseKeepAlive":           notOurs,
	"PriorityRequest":              notOurs,
	"AllBeta":                      notOurs,
}

// effectiveGates returns the field of each gate that has an effect. In etcd they are all alpha, so
// AllAlpha covers them.
func (d *draft) effectiveGates() map[string]*bool {
	return map[string]*bool{
		"InitialCorruptCheck": &d.InitialCorruptCheck,
		"CompactHashCheck":    &d.compactHashCheck,
		"SetMemberLocalAddr":  &d.DialFromAdvertised,
	}
}

// setGate sets one gate, and does nothing if that gate has no effect.
func (d *draft) setGate(name string, on bool) {
	if field := d.effectiveGates()[name]; field != nil {
		*field = on
	}
}

// setGates reads --feature-gates. A gate that is named overrides AllAlpha.
func (d *draft) setGates(text string) error {
	chosen := map[string]bool{}
	for _, item := range items(text) {
		name, state, _ := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		if why, ignored := ignoredGates[name]; ignored {
			d.ignore(featureGates, name+": "+why)
		} else if d.effectiveGates()[name] == nil && name != allAlpha {
			return fmt.Errorf("there is no gate named %q", name)
		}
		on, err := parseBool(state)
		if err != nil {
			return fmt.Errorf("write %q as %s=true or %[2]s=false", item, name)
		}
		chosen[name] = on
	}
	for name, field := range d.effectiveGates() {
		on, named := chosen[name]
		*field = on || (!named && chosen[allAlpha])
	}
	return nil
}

// settleCorruptCheck maps etcd's two periodic corruption checks onto our one, which runs at the
// shorter of their intervals.
func (d *draft) settleCorruptCheck() {
	if d.compactHashCheck && (d.CorruptCheckInterval == 0 || d.compactHashInterval < d.CorruptCheckInterval) {
		d.CorruptCheckInterval = d.compactHashInterval
	}
}
