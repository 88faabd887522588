package regionnode

import (
	"log/slog"
	"time"

	"github.com/hmetcd/hmetcd/internal/loop"
	"github.com/hmetcd/hmetcd/internal/wire"
)

// conversionPause is the least time between the starts of two conversions.
const conversionPause = time.Second

// ConvertFormat1 converts the replicas that format 1 stored, one at a time, in the background. It waits
// until no node of format 1 is left, since those cannot read compressed values, and whenever hasRoom
// says that the disk lacks room for one more replica. It is called once, before the loop runs.
func (n *Node) ConvertFormat1(l loop.Loop, hasRoom func() bool, logger *slog.Logger) {
	begun := false
	var step func()
	step = func() {
		if n.agent.format >= wire.Format2 && hasRoom() {
			more := n.Replicas.ConvertOne()
			switch {
			case more && !begun:
				logger.Info("converting the data that an earlier release stored")
			case !more && begun:
				logger.Info("converted the data that an earlier release stored")
			}
			if begun = true; !more {
				return
			}
		}
		l.After(conversionPause, step)
	}
	l.After(conversionPause, step)
}
