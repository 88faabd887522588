package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hmetcd/hmetcd/internal/channel"
	"github.com/hmetcd/hmetcd/internal/etcdserver/request"
	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/multiregion/placement"
	"github.com/hmetcd/hmetcd/internal/raftimpl"
	"github.com/hmetcd/hmetcd/internal/raftimpl/peer"
)

// Handler carries out commands on the journal's leader.
type Handler struct {
	waiter *request.Waiter
	// These two run on the loop. driver returns nil unless this member runs the
	// placement driver, and journalLag the committed entries that each member lacks.
	driver     func() *placement.Driver
	journalLag func() map[raftimpl.NodeID]raftimpl.Index
}

// NewHandler is called before the loop runs, and answers the other members' commands from then on.
func NewHandler(w *request.Waiter, network peer.Network, driver func() *placement.Driver, journalLag func() map[raftimpl.NodeID]raftimpl.Index) *Handler {
	h := &Handler{waiter: w, driver: driver, journalLag: journalLag}
	network.Serve(channel.Admin, h.serve)
	return h
}

func (h *Handler) serve(ctx context.Context, encoded []byte) ([]byte, error) {
	var c command
	if err := json.Unmarshal(encoded, &c); err != nil {
		return nil, err
	}
	answer, err := h.execute(ctx, c)
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer)
}

// execute waits for a command's operation to end.
func (h *Handler) execute(ctx context.Context, c command) (reply, error) {
	answer, done := new(reply), make(chan struct{})
	h.waiter.Post(func() {
		h.start(c, answer, func(err error) {
			answer.Busy = errors.Is(err, multiregion.ErrBusy)
			answer.Interrupted = errors.Is(err, multiregion.ErrInterrupted)
			answer.Refusal, _ = errors.AsType[multiregion.Refusal](err)
			close(done)
		})
	})
	if err := h.waiter.Wait(ctx, done); err != nil {
		return reply{}, err
	}
	return *answer, nil
}

// start gives a command to the driver, on the loop. It fills in answer and calls finished once, now or in a later step.
func (h *Handler) start(c command, answer *reply, finished func(error)) {
	driver := h.driver()
	if driver == nil {
		finished(multiregion.ErrBusy)
		return
	}
	var err error
	switch c.Action {
	case listRegions:
		answer.Regions, err = driver.Regions()
		finished(err)
	case listNodes:
		answer.Nodes, err = driver.Nodes()
		finished(err)
	case overview:
		answer.Overview, err = h.overview(driver)
		finished(err)
	case splitRegion:
		driver.Split(c.Key, finished)
	case mergeRegion:
		driver.Merge(c.Region, c.Target, finished)
	case moveRegion:
		driver.Move(c.Region, c.From, c.To, finished)
	case addStore:
		driver.AddStore(c.Name, c.PeerURLs, func(id raftimpl.NodeID, err error) {
			answer.Added = id
			finished(err)
		})
	case removeStore:
		driver.RemoveStore(c.From, finished)
	default:
		finished(multiregion.Refusal(fmt.Sprintf("the leader does not know the action %q: it runs an older version", c.Action)))
	}
}

func (h *Handler) overview(driver *placement.Driver) (o Overview, err error) {
	if o.Regions, err = driver.Regions(); err != nil {
		return o, err
	}
	o.Events = driver.Events()
	o.JournalLag = h.journalLag()
	o.Nodes, err = driver.Nodes()
	return o, err
}
