package meter

import (
	"time"

	"github.com/hmetcd/hmetcd/internal/disk"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

// WAL returns the WAL's directory with its writes counted and its syncs timed.
func (m *Meters) WAL(d disk.Dir) disk.Dir { return meteredDir{d, m} }

// Engine returns the engine with its writes and flushes timed.
func (m *Meters) Engine(e engine.Engine) engine.Engine { return meteredEngine{e, m} }

type meteredDir struct {
	disk.Dir
	meters *Meters
}

func (d meteredDir) Create(name string) (disk.File, error) { return d.meter(d.Dir.Create(name)) }

func (d meteredDir) Open(name string) (disk.File, error) { return d.meter(d.Dir.Open(name)) }

func (d meteredDir) meter(f disk.File, err error) (disk.File, error) {
	if err != nil {
		return nil, err
	}
	return meteredFile{f, d.meters}, nil
}

type meteredFile struct {
	disk.File
	meters *Meters
}

func (f meteredFile) WriteAt(p []byte, offset int64) (int, error) {
	n, err := f.File.WriteAt(p, offset)
	f.meters.WALBytes.Add(uint64(n))
	return n, err
}

func (f meteredFile) Sync() error {
	defer observeSince(f.meters.WALSyncs, time.Now())
	return f.File.Sync()
}

type meteredEngine struct {
	engine.Engine
	meters *Meters
}

func (e meteredEngine) Write(entries []engine.Entry) (engine.Ticket, error) {
	if len(entries) > 0 {
		defer observeSince(e.meters.EngineWrites, time.Now())
	}
	return e.Engine.Write(entries)
}

func (e meteredEngine) Flush() error {
	defer observeSince(e.meters.EngineFlushes, time.Now())
	return e.Engine.Flush()
}
