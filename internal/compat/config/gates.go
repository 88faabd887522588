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

// mootGates says why each of these gates makes no difference.
var mootGates = map[string]string{
	"LeaseCheckpoint":              "an election never restarts a lease",
	"LeaseCheckpointPersist":       "an election never restarts a lease",
	"StopGRPCServiceOnDefrag":      "defragmenting blocks no request",
	"TxnModeWriteWithSharedBuffer": notOurs,
	"FastLeaseKeepAlive":           notOurs,
	"PriorityRequest":              notOurs,
	"AllBeta":                      notOurs,
}

// liveGates are the gates that have an effect. In etcd they are all alpha.
func (d *draft) liveGates() map[string]*bool {
	return map[string]*bool{
		"InitialCorruptCheck": &d.InitialCorruptCheck,
		"CompactHashCheck":    &d.compactHashCheck,
		"SetMemberLocalAddr":  &d.DialFromAdvertised,
	}
}

// setGate does nothing for a gate that is not live.
func (d *draft) setGate(name string, on bool) {
	if field := d.liveGates()[name]; field != nil {
		*field = on
	}
}

func (d *draft) setGates(text string) error {
	chosen := map[string]bool{}
	for _, item := range items(text) {
		name, state, _ := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		if why, moot := mootGates[name]; moot {
			d.ignore(featureGates, name+": "+why)
		} else if d.liveGates()[name] == nil && name != allAlpha {
			return fmt.Errorf("there is no gate named %q", name)
		}
		on, err := truth(state)
		if err != nil {
			return fmt.Errorf("write %q as %s=true or %[2]s=false", item, name)
		}
		chosen[name] = on
	}
	for name, field := range d.liveGates() {
		on, named := chosen[name]
		*field = on || (!named && chosen[allAlpha])
	}
	return nil
}

// settleCorruptCheck lets one periodic check stand for both of etcd's.
func (d *draft) settleCorruptCheck() {
	if d.compactHashCheck && (d.CorruptCheckInterval == 0 || d.compactHashInterval < d.CorruptCheckInterval) {
		d.CorruptCheckInterval = d.compactHashInterval
	}
}
