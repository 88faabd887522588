package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/hmetcd/hmetcd/internal/compat/snapshot"
)

// statusFormats print a snapshot's status exactly as etcdutl does.
var statusFormats = map[string]func(snapshot.Status) string{
	"simple": func(s snapshot.Status) string { return strings.Join(statusCells(s), ", ") },
	"table": func(s snapshot.Status) string {
		return boxed([]string{"HASH", "REVISION", "TOTAL KEYS", "TOTAL SIZE", "VERSION"}, statusCells(s))
	},
	"fields": func(s snapshot.Status) string {
		return fmt.Sprintf("\"Hash\" : %d\n\"Revision\" : %d\n\"Keys\" : %d\n\"Size\" : %d\n\"Version\" : %s", s.Hash, s.Revision, s.TotalKey, s.TotalSize, s.Version)
	},
	"json": func(s snapshot.Status) string {
		text, _ := json.Marshal(s) // Numbers and text always encode.
		return string(text)
	},
}

func snapshotStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status FILE", Short: "Check a snapshot, and print its hash, revision, keys, size and version", Args: arguments("FILE")}
	options := snapshot.Options{Checksum: snapshot.ChecksumIfPresent}
	name := addFileFlags(cmd, &options.LockTimeout)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		format := statusFormats[*name]
		if format == nil {
			return usagef(cmd, "invalid --write-out %q: use simple, table, fields or json", *name)
		}
		file, err := snapshot.Open(cmd.Context(), args[0], options)
		if err != nil {
			return err
		}
		status, err := file.Status(cmd.Context())
		if err := cmp.Or(err, file.Close()); err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), format(status))
		return err
	}
	return cmd
}

func statusCells(s snapshot.Status) []string {
	return []string{
		fmt.Sprintf("%x", s.Hash), strconv.FormatInt(s.Revision, 10), strconv.Itoa(s.TotalKey), humanize.Bytes(uint64(s.TotalSize)), s.Version,
	}
}

// boxed draws a table of one row in a box, with centred headings and right-aligned cells. The text
// must be ASCII, since widths are counted in bytes.
func boxed(headings, cells []string) string {
	var rules, top, bottom []string
	for i, heading := range headings {
		width := max(len(heading), len(cells[i]))
		rules = append(rules, strings.Repeat("─", width+2))
		top = append(top, fmt.Sprintf(" %-*s ", width, strings.Repeat(" ", (width-len(heading))/2)+heading))
		bottom = append(bottom, fmt.Sprintf(" %*s ", width, cells[i]))
	}
	return "┌" + strings.Join(rules, "┬") + "┐\n│" + strings.Join(top, "│") + "│\n├" + strings.Join(rules, "┼") + "┤\n│" +
		strings.Join(bottom, "│") + "│\n└" + strings.Join(rules, "┴") + "┘"
}
