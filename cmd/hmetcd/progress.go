package main

import (
	"os"
	"time"

	"github.com/cheggaaa/pb/v3"
	"github.com/mattn/go-isatty"
)

// progress draws a progress bar for each pass over some work. If out is not a terminal, it prints a
// line every few seconds instead.
type progress struct {
	out *os.File
	// bytes says that the work is counted in bytes, which the bar then shows. Otherwise it shows
	// only a percentage.
	bytes bool
	pass  string
	bar   *pb.ProgressBar
}

// show reports progress. A new name for the pass completes the last bar and starts another.
func (p *progress) show(pass string, done, total int64) {
	if pass != p.pass {
		if p.bar != nil {
			p.bar.SetCurrent(p.bar.Total())
		}
		p.stop()
		p.pass = pass
		p.bar = pb.Full.New(0).SetTotal(total).SetWriter(p.out).Set(pb.Bytes, true).Set("prefix", pass)
		if !p.bytes {
			p.bar.SetTemplateString(`{{string . "prefix"}} {{bar .}} {{percent .}}{{string . "suffix"}}`)
		}
		if !isatty.IsTerminal(p.out.Fd()) {
			p.bar.Set("suffix", "\n").SetRefreshRate(5 * time.Second)
		}
		p.bar.Start()
	}
	p.bar.SetCurrent(done)
}

func (p *progress) stop() {
	if p.bar != nil {
		p.bar.Finish()
	}
}
