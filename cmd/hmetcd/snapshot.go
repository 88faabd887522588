package main

import "github.com/spf13/cobra"

func snapshotCommand() *cobra.Command { return group("snapshot", "Restore and inspect snapshots") }
