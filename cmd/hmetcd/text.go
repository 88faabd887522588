package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/hmetcd/hmetcd/compat/regionpb"
)

const (
	// none stands for no bound and for no leader.
	none = "-"
	// A shortened cell keeps its end too, where neighbouring keys differ.
	maxCellBytes  = 80
	cellHeadBytes = 36
	cellTailBytes = 20
)

// table aligns cells that hold no tab or newline.
func table(rows [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // A Builder never fails.
	}
	_ = w.Flush()
	return text.String()
}

// cell shows a user's key or name as it is, unless it could move the cursor,
// break the table or be mistaken for something else.
func cell(text string) string {
	if text == "" {
		return none
	}
	if len(text) > maxCellBytes {
		head, tail := text[:runeStart(text, cellHeadBytes)], text[runeStart(text, len(text)-cellTailBytes):]
		return fmt.Sprintf("%q...%q(%d bytes)", head, tail, len(text))
	}
	if quoted := strconv.Quote(text); quoted != `"`+text+`"` || text == none || strings.ContainsAny(text, " ,") {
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

// label is what a command takes as a node.
func label(n *regionpb.Node) string {
	if n.Name == "" {
		return strconv.FormatUint(n.Id, 16)
	}
	return cell(n.Name)
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

// shellWord quotes text so that a shell reads it back as one word.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	if !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	var word strings.Builder
	for _, b := range []byte(text) {
		fmt.Fprintf(&word, `\x%02x`, b)
	}
	return "$'" + word.String() + "'"
}
