// Package display spells users' keys and names for people, in tables and on the status page.
package display

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// None stands for no bound, no name and no leader.
	None = "-"
	// A shortened text keeps its end too, where neighbouring keys differ.
	maxBytes  = 80
	headBytes = 36
	tailBytes = 20
)

// Text shows a user's key or name as it is, unless it could move the cursor,
// break a table or be mistaken for something else.
func Text(text string) string {
	if text == "" {
		return None
	}
	if len(text) > maxBytes {
		head, tail := text[:runeStart(text, headBytes)], text[runeStart(text, len(text)-tailBytes):]
		return fmt.Sprintf("%q...%q(%d bytes)", head, tail, len(text))
	}
	if quoted := strconv.Quote(text); quoted != `"`+text+`"` || text == None || strings.ContainsAny(text, " ,") {
		return quoted
	}
	return text
}

// runeStart moves i back to the start of the character that it is in, if it is in one.
func runeStart(text string, i int) int {
	for start := i; start > i-utf8.UTFMax; start-- {
		if utf8.RuneStart(text[start]) {
			return start
		}
	}
	return i
}
