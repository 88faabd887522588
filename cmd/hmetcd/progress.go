package main

import (
	"os"
	"time"

	"github.com/cheggaaa/pb/v3"
	"github.com/mattn/go-isatty"
)

// progress draws a bar for each pass over some work. Elsewhere than on a terminal it prints a line now and then.
type progress struct {
	out *os.File
	// bytes says what is counted. Otherwise only the share that is done is shown.
	bytes bool
	pass  string
	bar   *pb.ProgressBar
}

func (p *progress) show(pass string, done, total int64) {
	if pass != p.pass {
		if p.bar != nil {
			p.bar.SetCurrent(p.bar.Total())
		}
		p.stop()
		p.pass, p.bar = pass, pb.Full.New(0).SetTotal(total).SetWriter(p.out).Set(pb.Bytes, true).Set("prefix", pass)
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
