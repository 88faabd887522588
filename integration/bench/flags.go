package main

import (
	"fmt"
	"os"

	"github.com/spf13/pflag"
)

// requireFlags ends the program unless a subcommand's flags are valid and it has no other arguments.
func requireFlags(valid bool, rule string) {
	if !valid || pflag.NArg() > 1 {
		fmt.Fprintf(os.Stderr, "bench %s takes only flags, %s\n", os.Args[1], rule)
		os.Exit(2)
	}
}
