package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth   = 720
	chartTop     = 56
	axisLeft     = 110
	axisWidth    = 550
	barHeight    = 13
	betweenPairs = 10
)

var barColours = []string{"#7fb2e0", "#1f5f9e", "#e0a04a"}

// chart draws the median ratios as SVG. A bar starts at etcd's rate and the scale is logarithmic,
// so half as fast looks as large as twice as fast.
func chart(s settings, comparisons []comparison) []byte {
	lowest, highest := -1.0, 1.0
	for _, c := range comparisons {
		doublings := math.Log2(median(c.ratios()))
		lowest, highest = min(lowest, math.Floor(doublings)), max(highest, math.Ceil(doublings))
	}
	x := func(ratio float64) float64 { return axisLeft + axisWidth*(math.Log2(ratio)-lowest)/(highest-lowest) }
	pitch := len(s.members)*barHeight + betweenPairs
	bottom := chartTop + len(s.workloads)*pitch

	var svg strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`, chartWidth, bottom+28)
	draw(`<rect width="100%%" height="100%%" fill="white"/>`)
	draw(`<text x="%d" y="20" font-size="14" font-weight="bold">HMETCD's rate divided by etcd's</text>`, axisLeft)
	for i, members := range s.members {
		draw(`<rect x="%d" y="30" width="10" height="10" fill="%s"/>`, axisLeft+i*120, barColours[i%len(barColours)])
		draw(`<text x="%d" y="39">cluster of %d</text>`, axisLeft+i*120+15, members)
	}
	for ratio := math.Exp2(lowest); ratio <= math.Exp2(highest); ratio *= 2 {
		draw(`<path d="M%.1f %dV%d" stroke="#ddd"/>`, x(ratio), chartTop-6, bottom)
		draw(`<text x="%.1f" y="%d" text-anchor="middle">%g×</text>`, x(ratio), bottom+16, ratio)
	}
	for i, workload := range s.workloads {
		draw(`<text x="%d" y="%d" text-anchor="end">%s</text>`, axisLeft-10, chartTop+i*pitch+pitch/2, html.EscapeString(workload))
	}
	for _, c := range comparisons {
		ratio, size := median(c.ratios()), slices.Index(s.members, c.members)
		y := chartTop + slices.Index(s.workloads, c.workload)*pitch + size*barHeight
		left, right := min(x(1), x(ratio)), max(x(1), x(ratio))
		draw(`<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`, left, y, right-left, barHeight-1, barColours[size%len(barColours)])
		draw(`<text x="%.1f" y="%d" font-size="11">%.2f</text>`, right+4, y+10, ratio)
	}
	draw(`<path d="M%.1f %dV%d" stroke="black"/></svg>`, x(1), chartTop-6, bottom)
	return []byte(svg.String())
}
