// Package display formats users' keys and names for people to read, in the commands' tables and on
// the status page.
package display

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// None is shown for an empty text, such as a missing bound, name or leader.
	None = "-"
	// A text over maxBytes is shortened to its head and its tail. The tail is kept because
	// neighbouring keys differ there.
	maxBytes  = 80
	headBytes = 36
	tailBytes = 20
)

// Text returns a key or a name as it is, or quoted if it could move the cursor, break a table or be
// mistaken for something else. It shortens a long one.
func Text(text string) string {
	if text == "" {
		return None
	}
	if len(text) > maxBytes {
		head := text[:runeStart(text, headBytes)]
		tail := text[runeStart(text, len(text)-tailBytes):]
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
