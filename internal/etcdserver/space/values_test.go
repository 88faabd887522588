package space

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hmetcd/hmetcd/internal/expect"
	"github.com/hmetcd/hmetcd/internal/multiregion"
)

// putValues stores data that compresses to a third, with a hundredth of it in the tables.
func (d *disk) putValues(plain int64) (taken bool) {
	if taken = d.put(plain / 100); taken {
		d.do(func() {
			d.values, d.liveValues, d.plainValues = d.values+plain/3, d.liveValues+plain/3, d.plainValues+plain
		})
	}
	return taken
}

func (d *disk) fillWithValues() {
	for d.putValues(6*mib) && !d.t.Failed() {
		time.Sleep(10 * time.Millisecond)
	}
}

func (d *disk) compactValues(percent int64) {
	d.do(func() { d.liveValues, d.plainValues = d.liveValues*(100-percent)/100, d.plainValues*(100-percent)/100 })
	d.compact(percent)
}

func (d *disk) collectionsAfter(wait time.Duration) (all []bool) {
	time.Sleep(wait)
	d.do(func() { all = slices.Clone(d.collections) })
	return all
}

func TestValueFilesNeedNoRoomForACopy(t *testing.T) {
	onDisk(t, 4096*mib, 0, func(d *disk) {
		for range 2 {
			// The first shortage may end with a rewrite of the tables, which was not worth its cost until then.
			d.fillWithValues()
			time.Sleep(time.Minute)
			d.fillWithValues()
			d.wantVerdictAfter(time.Minute, short)
			d.do(func() {
				if spare := d.room() - d.tables - reserve; spare >= 0 || spare < -margin {
					t.Errorf("the alarm came with %d MiB free beside %d MiB of tables", d.room()/mib, d.tables/mib)
				}
			})
			d.compactValues(50)
			d.wantVerdictAfter(10*time.Second, ample)
			d.do(func() { expect.Equal(t, "the value files after a collection", d.values, d.liveValues) })
		}
	})
}

func TestCollectionsArePacedUnlessTheNodeIsShort(t *testing.T) {
	onDisk(t, 1<<40, 0, func(d *disk) {
		d.do(func() { d.collectTime = 3 * time.Second })
		d.putValues(3000 * mib)
		// Scanning these tables could take all of that time.
		d.put(1000 * mib)
		expect.Equal(t, "collections while nothing may be discarded", len(d.collectionsAfter(time.Hour)), 1)
		for range 600 {
			d.compactValues(0)
			d.settle()
			time.Sleep(time.Second)
		}
		// One starts every 63 s or a little more: 3 s of work, and twenty times that of rest.
		all := d.collectionsAfter(time.Hour)
		if len(all) < 11 || len(all) > 12 || slices.Contains(all, true) {
			t.Fatalf("in ten minutes of compactions, the collections and whether each was thorough: %v", all)
		}

		d.compactValues(1)
		d.settle()
		time.Sleep(5 * time.Second)
		d.do(func() { d.collections, d.size = nil, d.tables+d.values+reserve })
		all = d.collectionsAfter(10 * time.Second)
		expect.Equal(t, "a short node collects at once, thoroughly, and once only", slices.Equal(all, []bool{true}), true)
	})
}

func TestACollectionThatFailsOrFreesNothingPromisesNoRoom(t *testing.T) {
	for _, err := range []error{nil, errors.New("the store is damaged")} {
		onDisk(t, 1024*mib, 0, func(d *disk) {
			d.do(func() { d.collectTime, d.collectErr = time.Second, err })
			d.fillWithValues()
			before := len(d.collectionsAfter(time.Minute))
			d.compactValues(0)
			time.Sleep(10 * time.Second)
			for range 100 {
				d.wantVerdictAfter(time.Second, short)
			}
			expect.Equal(t, "collections after the compaction", len(d.collectionsAfter(0)), before+1)
		})
	}
}

func TestAPausedNodeExpectsItsShareToCompressAsItsOwnDataDoes(t *testing.T) {
	onDisk(t, 1024*mib, 0, func(d *disk) {
		d.fillWithValues()
		// The share would take about 2,040 MiB in files, and the tables' copy and the reserve 190 more.
		d.do(func() { d.outlook, d.size = multiregion.Outlook{Share: share(6000 * mib)}, 2100*mib })
		d.wantVerdictAfter(time.Hour, short)
		d.do(func() { d.size = 2400 * mib })
		d.wantVerdictAfter(time.Second, ample)
	})
}
