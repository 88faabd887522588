package space

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hmetcd/hmetcd/internal/multiregion"
	"github.com/hmetcd/hmetcd/internal/mvcc"
	"github.com/hmetcd/hmetcd/internal/mvcc/engine"
)

const mib = 1 << 20

var quiet = slog.New(slog.DiscardHandler)

// disk is a node on a disk of a fixed size. A rewrite takes a second, and room for a copy.
// Its tables hold live bytes as they are, and its value files hold theirs compressed.
type disk struct {
	t       *testing.T
	manager *Manager

	mu                        sync.Mutex
	size, tables, live, fresh int64
	unfinished                int64
	// values is the bytes of the value files, of which liveValues are needed for plainValues of data.
	values, liveValues, plainValues int64
	// collectTime is how long a collection takes, and collections lists whether each was thorough.
	collectTime        time.Duration
	collections        []bool
	collectErr         error
	compacted, discard mvcc.Revision
	erasures           uint64
	// held keeps the safe point where it is.
	held bool
	// alarmed follows the verdicts as a cluster of one does.
	alarmed   bool
	verdict   multiregion.Disk
	allowance int64
	outlook   multiregion.Outlook
	rewrites  int
	// shrinks and checkpoints count what was done. A busy journal takes no checkpoint.
	shrinks, checkpoints int
	journalBusy          bool
}

func (d *disk) do(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if change(); d.room() < 0 {
		d.t.Errorf("the disk has overflowed by %d bytes", -d.room())
	}
}

func (d *disk) room() int64 { return d.size - d.tables - d.values - d.unfinished }

func (d *disk) MeasureUsage(thorough bool) (v DiskUsage, _ error) {
	d.do(func() {
		v.Footprint = engine.Footprint{Tables: d.tables, Values: d.values, Openable: 1 << 50}
		v.Reclaimable = engine.Reclaimable{Discard: engine.Version(d.discard), Erasures: d.erasures}
		v.Bytes, v.Discardable, v.Any, v.Room, v.LogRoom = d.live+d.plainValues, d.compacted, true, d.room(), d.room()
		if v.Outlook = d.outlook; thorough {
			v.Unfinished = d.unfinished
		}
	})
	return v, nil
}

func (d *disk) Collect(_ context.Context, thorough bool) (neededTables int64, err error) {
	var dead int64
	var takes time.Duration
	d.do(func() {
		d.collections, takes, err = append(d.collections, thorough), d.collectTime, d.collectErr
		if neededTables = d.tables; d.discard == d.compacted && err == nil {
			neededTables, dead = d.live, d.values-d.liveValues
		}
	})
	time.Sleep(takes)
	d.do(func() { d.values -= dead })
	return neededTables, err
}

func (d *disk) Reclaim(context.Context) error {
	d.do(func() {
		if d.unfinished, d.fresh = d.tables, 0; d.discard == d.compacted {
			d.unfinished = d.live
		}
	})
	time.Sleep(time.Second)
	d.do(func() { d.tables, d.unfinished, d.rewrites = d.unfinished+d.fresh, 0, d.rewrites+1 })
	return nil
}

func (d *disk) ShrinkLog() { d.do(func() { d.shrinks++ }) }

func (d *disk) CheckpointJournal(saved func()) {
	d.do(func() {
		if !d.journalBusy {
			d.checkpoints++
			saved()
		}
	})
}

func (d *disk) Hurry(context.Context) error {
	time.Sleep(time.Second)
	d.settle()
	return nil
}

func (d *disk) Report(verdict multiregion.Disk) {
	d.do(func() {
		d.allowance, verdict.Allowance = verdict.Allowance, 0
		d.verdict, d.alarmed = verdict, verdict == short && !d.outlook.Unheeded || d.alarmed && verdict != ample
	})
}

func (d *disk) Alarm(context.Context) error {
	d.do(func() { d.alarmed = true })
	return nil
}

// disarm has the alarm come back if the node is still short a moment later.
func (d *disk) disarm() {
	d.do(func() { d.alarmed = false })
	time.Sleep(300 * time.Millisecond)
	d.do(func() { d.alarmed = d.verdict == short })
}

func (d *disk) wantVerdictAfter(wait time.Duration, want multiregion.Disk) {
	d.t.Helper()
	time.Sleep(wait)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.verdict != want {
		d.t.Fatalf("got the verdict %+v, want %+v", d.verdict, want)
	}
}

func (d *disk) put(bytes int64) (taken bool) {
	d.do(func() {
		if taken = !d.alarmed; taken {
			d.tables, d.live, d.fresh = d.tables+bytes, d.live+bytes, d.fresh+bytes
		}
	})
	return taken
}

// fill writes at 200 MiB/s until it is refused.
func (d *disk) fill() {
	for d.put(2*mib) && !d.t.Failed() {
		time.Sleep(10 * time.Millisecond)
	}
}

func (d *disk) compact(percent int64) {
	d.do(func() { d.live, d.compacted = d.live-d.live*percent/100, d.compacted+1 })
}

func (d *disk) settle() {
	d.do(func() {
		if !d.held {
			d.discard = d.compacted
		}
	})
}

func (d *disk) wantAfter(wait time.Duration, rewrites int, alarmed bool) {
	d.t.Helper()
	time.Sleep(wait)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.rewrites != rewrites || d.alarmed != alarmed {
		d.t.Fatalf("got %d rewrites and alarm %t, want %d and %t", d.rewrites, d.alarmed, rewrites, alarmed)
	}
}

func onDisk(t *testing.T, size, used int64, test func(*disk)) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{t: t, size: size, tables: used, live: used}
		var err error
		if d.manager, err = NewManager(d, quiet); err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { d.manager.Run(ctx) })
		test(d)
	})
}

func TestRewritesFollowTheWaste(t *testing.T) {
	onDisk(t, 1<<40, 2048*mib, func(d *disk) {
		d.wantAfter(time.Hour, 0, false)
		d.compact(90)
		d.wantAfter(76*time.Second, 0, false)
		d.settle()
		d.wantAfter(3*time.Second, 1, false)

		d.compact(10)
		d.settle()
		d.wantAfter(time.Minute, 1, false)
		d.wantAfter(time.Minute, 2, false)

		d.compact(1)
		d.settle()
		d.wantAfter(time.Hour, 2, false)
		for range 2 {
			if err := d.manager.Reclaim(d.t.Context()); err != nil {
				d.t.Fatal(err)
			}
			d.wantAfter(0, 3, false)
		}
	})
}

func (d *disk) wantShrinksAfter(wait time.Duration, shrinks, checkpoints int) {
	d.t.Helper()
	time.Sleep(wait)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.shrinks != shrinks || d.checkpoints != checkpoints {
		d.t.Fatalf("got %d shrinks and %d checkpoints, want %d and %d", d.shrinks, d.checkpoints, shrinks, checkpoints)
	}
}

// A compaction of 1% is not worth a rewrite of the store, which would shrink the WAL too.
func TestTheWALIsShrunkOnceAfterTheSafePointHasMoved(t *testing.T) {
	onDisk(t, 1<<40, 2048*mib, func(d *disk) {
		d.compact(1)
		d.wantShrinksAfter(time.Hour+time.Millisecond, 0, 0)
		d.settle()
		d.wantShrinksAfter(2*time.Second, 1, 1)
		d.wantShrinksAfter(time.Hour, 1, 1)
	})
}

func TestABusyJournalIsCheckpointedLater(t *testing.T) {
	onDisk(t, 1<<40, 2048*mib, func(d *disk) {
		d.do(func() { d.journalBusy = true })
		d.compact(1)
		d.settle()
		d.wantShrinksAfter(time.Hour+time.Millisecond, 1, 0)
		d.do(func() { d.journalBusy = false })
		d.wantShrinksAfter(time.Second, 1, 1)
		d.wantShrinksAfter(time.Hour, 1, 1)
	})
}

func TestARewriteWaitsForAnErasureToEnd(t *testing.T) {
	onDisk(t, 1<<40, 2048*mib, func(d *disk) {
		for range 100 {
			d.do(func() { d.live, d.erasures = 0, d.erasures+1 })
			d.wantAfter(300*time.Millisecond, 0, false)
		}
		d.wantAfter(4*time.Second, 1, false)
	})
}

func TestADiskNeverOverflowsAndAlwaysRecovers(t *testing.T) {
	for seed := range uint64(30) {
		r := rand.New(rand.NewPCG(seed, 0))
		onDisk(t, (400+r.Int64N(8000))*mib, 0, func(d *disk) {
			for round := range 3 {
				d.fill()
				time.Sleep(5 * time.Second)
				if d.live < d.size/2-reserve {
					t.Fatalf("seed %d: the alarm came at %d of %d bytes", seed, d.live, d.size)
				}
				d.compact(50 + r.Int64N(50))
				time.Sleep(time.Duration(r.IntN(3000)) * time.Millisecond)
				d.disarm()
				if time.Sleep(10 * time.Second); !d.put(mib) {
					t.Fatalf("seed %d, round %d: the alarm came back", seed, round)
				}
			}
		})
	}
}

func TestDisarmingAloneDoesNotHelp(t *testing.T) {
	onDisk(t, 1024*mib, 0, func(d *disk) {
		d.fill()
		d.wantAfter(time.Minute, 0, true)
		d.disarm()
		d.wantAfter(time.Second, 0, true)

		// Nor does a compaction whose versions a reader keeps, beyond a little grace.
		d.do(func() { d.held = true })
		d.compact(90)
		d.disarm()
		d.wantVerdictAfter(0, inGrace)
		d.fill()
		d.wantVerdictAfter(time.Second, short)
	})
}

func TestNoRewriteStartsWithoutRoomForIt(t *testing.T) {
	onDisk(t, 1200*mib, 1000*mib, func(d *disk) {
		d.compact(50)
		d.wantAfter(time.Minute, 0, true)
		if err := d.manager.Reclaim(d.t.Context()); !errors.Is(err, engine.ErrNoRoom) {
			d.t.Fatalf("got %v", err)
		}
		d.compact(90)
		d.wantAfter(5*time.Second, 1, false)
	})
}

func TestAShortageEndsWithItsCause(t *testing.T) {
	onDisk(t, 100*mib, 0, func(d *disk) {
		d.wantVerdictAfter(0, short)
		d.do(func() { d.size = reserve + margin - 1 })
		d.wantVerdictAfter(time.Hour, short)
		d.do(func() { d.size++ })
		d.wantVerdictAfter(time.Second, catchingUp)
		d.wantVerdictAfter(probation, ample)

		d.do(func() { d.size = reserve - 1 })
		d.wantVerdictAfter(2*time.Second, short)
		d.do(func() { d.size = 1 << 30 })
		d.wantVerdictAfter(time.Second, ample)
	})
}

func share(bytes int64) multiregion.Share { return multiregion.Share{Known: true, Bytes: bytes} }

func TestANodeDoesNotComeBackOnlyToFillUpAgain(t *testing.T) {
	onDisk(t, 1024*mib, 0, func(d *disk) {
		d.fill()
		d.do(func() { d.outlook.Share, d.size = share(4096*mib), 2048*mib })
		d.wantVerdictAfter(time.Hour, short)
		d.do(func() { d.size = 9000 * mib })
		d.wantVerdictAfter(time.Second, ample)
	})
}

func TestAPausedNodeCatchesUpWithAClusterThatHasShrunk(t *testing.T) {
	onDisk(t, 1024*mib, 0, func(d *disk) {
		d.fill()
		d.wantVerdictAfter(time.Minute, short)
		// It would hold this much, but could not rewrite its tables with the new copies beside the old.
		d.do(func() { d.outlook = multiregion.Outlook{Share: share(400 * mib), Compacted: 5, SafePoint: 4} })
		d.wantVerdictAfter(time.Hour, short)
		d.do(func() { d.outlook.Share = share(500 * mib) })
		d.wantVerdictAfter(time.Hour, short)
		d.do(func() { d.outlook = multiregion.Outlook{Share: share(100 * mib), Compacted: 9, SafePoint: 4} })
		d.wantVerdictAfter(time.Hour, short)
		d.do(func() { d.outlook.SafePoint = 8 })
		d.wantVerdictAfter(time.Second, catchingUp)

		d.do(func() { d.tables += 100 * mib })
		d.wantVerdictAfter(time.Minute, catchingUp)
		d.do(func() { d.live, d.erasures = 100*mib, d.erasures+1 })
		d.wantVerdictAfter(10*time.Second, ample)
	})
}

func TestEachResourceCanBeTheOneThatIsShort(t *testing.T) {
	ample := DiskUsage{Footprint: engine.Footprint{Tables: 100 * mib, Openable: 1 << 40}, Room: 1 << 30, LogRoom: 1 << 30}
	if ample.headroom() != 796*mib {
		t.Errorf("the headroom is %d", ample.headroom())
	}
	for name, change := range map[string]func(*DiskUsage){
		"store":      func(v *DiskUsage) { v.Room = 200 * mib },
		"WAL":        func(v *DiskUsage) { v.LogRoom = 60 * mib },
		"open files": func(v *DiskUsage) { v.Openable = 90 * mib },
		"tail":       func(v *DiskUsage) { v.Pending = 300 * mib },
	} {
		v := ample
		if change(&v); v.headroom() >= 0 {
			t.Errorf("%s: the headroom is %d", name, v.headroom())
		}
		if said := v.shortage(); strings.Contains(said, "open files") != (name == "open files") {
			t.Errorf("%s: the warning is %q", name, said)
		}
	}
}

func TestOnlyANodeThatAQuorumNeedsGetsGraceOrSnapshots(t *testing.T) {
	onDisk(t, 1024*mib, 0, func(d *disk) {
		d.fill()
		d.do(func() { d.held, d.outlook = true, multiregion.Outlook{Share: share(d.live), Dispensable: true} })
		time.Sleep(time.Minute)
		d.compact(1)
		d.wantVerdictAfter(time.Second, short)
		d.do(func() {
			if d.outlook.Dispensable = false; d.allowance != 0 {
				t.Errorf("a node that nobody needs takes snapshots of %d bytes", d.allowance)
			}
		})
		time.Sleep(time.Second)
		d.do(func() {
			if left := d.room() + d.unfinished - d.allowance - engine.MinRoom; d.allowance < 16*mib || left < d.tables+d.allowance {
				t.Errorf("a snapshot of %d bytes leaves %d to rewrite %d in", d.allowance, left, d.tables+d.allowance)
			}
		})
	})
}

func TestANodeRaisesItsOwnAlarmUnderADriverThatDoesNot(t *testing.T) {
	onDisk(t, 1024*mib, 0, func(d *disk) {
		d.do(func() { d.outlook.Unheeded = true })
		d.fill()
		d.wantAfter(time.Second, 0, true)
	})
}

func TestFragmentedTablesAreRewrittenWithoutAnyWaste(t *testing.T) {
	now := time.Now()
	u := DiskUsage{Footprint: engine.Footprint{Tables: 4096 * mib, Openable: 1 << 40}, Room: 1 << 40, LogRoom: 1 << 40}
	s := &schedule{rewrite: run{ended: now, took: time.Second, happened: true}}
	if s.rewriteIsDue(u, now.Add(time.Hour)) {
		t.Error("a rewrite is due for no reason")
	}
	if u.Fragmented = true; s.rewriteIsDue(u, now.Add(9*time.Second)) || !s.rewriteIsDue(u, now.Add(10*time.Second)) {
		t.Error("the next rewrite must wait ten times as long as the last one took, and no longer")
	}
}

func TestALongCollectionDoesNotPutTheNextOneOffForLonger(t *testing.T) {
	now := time.Now()
	u := DiskUsage{Footprint: engine.Footprint{Tables: 80 * mib, Values: 4096 * mib, Openable: 1 << 40}, Room: 1 << 40, LogRoom: 1 << 40}
	u.Reclaimable.Discard = 9
	s := &schedule{collection: run{ended: now, took: time.Minute, happened: true}}
	if s.collectionIsDue(u, now.Add(14*time.Second)) || !s.collectionIsDue(u, now.Add(15*time.Second)) {
		t.Error("with 80 MiB of tables, the next collection must be due after 15 s, and no sooner")
	}
}
