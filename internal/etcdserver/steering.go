package etcdserver

import (
	"errors"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/etcdserver/journal"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
)

// steering is a call on its way to the driver, as JSON.
type steering struct {
	Action         action
	Key            []byte
	Region, Target multiregion.RegionID
	From, To       raftimpl.NodeID
	Name           string
	PeerURLs       []string
}

// action values are part of the peer protocol.
type action string

const (
	listRegions action = "regions"
	listNodes   action = "nodes"
	survey      action = "survey"
	splitRegion action = "split"
	mergeRegion action = "merge"
	moveRegion  action = "move"
	addStore    action = "add-store"
	removeStore action = "remove-store"
)

// steered is the driver's answer, as JSON.
type steered struct {
	Busy, Interrupted bool
	Refusal           multiregion.Refusal
	Survey
	Added raftimpl.NodeID
}

// Survey is all that the journal's leader knows of the nodes and the regions, at one moment.
type Survey struct {
	Regions []multiregion.RegionInfo
	Nodes   []multiregion.NodeInfo
	Events  []multiregion.Event
	// JournalLag is the committed entries that each member lacks.
	JournalLag map[raftimpl.NodeID]raftimpl.Index
}

// run is a step.
func (call steering) run(c *core, reply func(steered)) {
	driver := c.leader.Driver()
	var answer steered
	finished := func(err error) {
		answer.Busy, answer.Interrupted = errors.Is(err, multiregion.ErrBusy), errors.Is(err, multiregion.ErrInterrupted)
		answer.Refusal, _ = errors.AsType[multiregion.Refusal](err)
		reply(answer)
	}
	if driver == nil {
		finished(multiregion.ErrBusy)
		return
	}
	var err error
	switch call.Action {
	case listRegions:
		answer.Regions, err = driver.Regions()
		finished(err)
	case listNodes:
		answer.Nodes, err = driver.Nodes()
		finished(err)
	case survey:
		answer.Survey, err = surveyOf(driver, c.journal)
		finished(err)
	case splitRegion:
		driver.Split(call.Key, finished)
	case mergeRegion:
		driver.Merge(call.Region, call.Target, finished)
	case moveRegion:
		driver.Move(call.Region, call.From, call.To, finished)
	case addStore:
		driver.AddStore(call.Name, call.PeerURLs, func(id raftimpl.NodeID, err error) {
			answer.Added = id
			finished(err)
		})
	case removeStore:
		driver.RemoveStore(call.From, finished)
	default:
		finished(multiregion.Refusal(fmt.Sprintf("the leader does not know the action %q: it runs an older version", call.Action)))
	}
}

func surveyOf(driver *multiregion.Driver, j *journal.Journal) (s Survey, err error) {
	if s.Regions, err = driver.Regions(); err != nil {
		return s, err
	}
	s.Events, s.JournalLag = driver.Events(), map[raftimpl.NodeID]raftimpl.Index{}
	committed := j.Group().CommitIndex()
	for _, m := range j.View().Members {
		s.JournalLag[m.ID] = committed - min(committed, j.Group().Match(raftimpl.ReplicaID{Node: m.ID}))
	}
	s.Nodes, err = driver.Nodes()
	return s, err
}
