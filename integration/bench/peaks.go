package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/hmetcd/hmetcd/integration/harness"
)

const (
	heapInterval = 100 * time.Millisecond
	// filesInterval is longer, because listing a process's mappings holds up its own calls of mmap.
	filesInterval = time.Second
)

// heapMetric counts garbage that has not been collected yet, as well as what is live.
var heapMetric = regexp.MustCompile(`(?m)^go_memstats_heap_inuse_bytes (\S+)$`)

// peaks are the most that any one member was seen to use.
type peaks struct {
	heapBytes             float64
	descriptors, mappings int
}

func (p peaks) String() string {
	return fmt.Sprintf("%.0f MiB of heap with garbage, %d descriptors, %d mappings", p.heapBytes/(1<<20), p.descriptors, p.mappings)
}

// trackPeaks samples the members until stop, which takes a last sample. They must run all that time.
func trackPeaks(t harness.T, members ...*harness.Member) (stop func() peaks) {
	var seen peaks
	var webs []harness.Web
	var pids []int
	for _, m := range members {
		webs, pids = append(webs, m.Web()), append(pids, m.PID())
	}
	heap := repeat(t, "sampling the heap", heapInterval, func() error { return seen.sampleHeap(webs) })
	files := repeat(t, "counting descriptors and mappings", filesInterval, func() error { return seen.sampleFiles(pids) })
	return func() peaks {
		heap.stop()
		files.stop()
		harness.Check(t, "taking a last sample", errors.Join(seen.sampleHeap(webs), seen.sampleFiles(pids)))
		return seen
	}
}

func (p *peaks) sampleHeap(webs []harness.Web) error {
	for _, web := range webs {
		page, err := web.Try(http.MethodGet, "/metrics", "")
		if err != nil {
			return err
		}
		found := heapMetric.FindStringSubmatch(page.Body)
		if found == nil {
			return fmt.Errorf("/metrics answered with status %d and without the heap's size", page.Status)
		}
		size, err := strconv.ParseFloat(found[1], 64)
		if err != nil {
			return err
		}
		p.heapBytes = max(p.heapBytes, size)
	}
	return nil
}

func (p *peaks) sampleFiles(pids []int) error {
	for _, pid := range pids {
		descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		if err != nil {
			return err
		}
		mappings, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
		if err != nil {
			return err
		}
		p.descriptors = max(p.descriptors, len(descriptors))
		p.mappings = max(p.mappings, bytes.Count(mappings, []byte("\n")))
	}
	return nil
}
