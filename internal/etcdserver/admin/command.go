package admin

import (
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// command is an operator's call on its way to the driver. It travels as JSON, so its fields' names are part of the peer protocol.
type command struct {
	Action         action
	Key            []byte
	Region, Target multiregion.RegionID
	From, To       raftimpl.NodeID
	Name           string
	PeerURLs       []string
}

// action says what a command asks for. The values are part of the peer protocol.
type action string

const (
	listRegions action = "regions"
	listNodes   action = "nodes"
	overview    action = "survey"
	splitRegion action = "split"
	mergeRegion action = "merge"
	moveRegion  action = "move"
	addStore    action = "add-store"
	removeStore action = "remove-store"
)

// reply is the driver's answer. It travels as JSON too.
type reply struct {
	Busy, Interrupted bool
	Refusal           multiregion.Refusal
	Overview
	Added raftimpl.NodeID
}

// Overview is all that the journal's leader knows of the nodes and the regions, at one moment.
type Overview struct {
	Regions []multiregion.RegionInfo
	Nodes   []multiregion.NodeInfo
	Events  []multiregion.Event
	// JournalLag is the committed entries that each member lacks.
	JournalLag map[raftimpl.NodeID]raftimpl.Index
}
