package config

import (
	"fmt"
	"strings"
)

// suggest returns the end of a message that offers the name nearest to a misspelt one, if one is near.
func suggest(misspelt string, names []string) string {
	misspelt = strings.ReplaceAll(misspelt, "_", "-")
	best, least := "", min(len(misspelt)/3, 3)+1
	for _, name := range names {
		if len(misspelt)-len(name) >= least {
			continue
		}
		if d := distance(misspelt, name); d < least {
			best, least = name, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// distance counts the bytes to insert, delete or replace to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
