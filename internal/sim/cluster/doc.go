// Package cluster is the simulator of a whole cluster, and has only tests. They run
// the production members and stores of package node, with their real request path,
// on one goroutine and with a simulated clock, network and disks. A seed fixes a run.
// docs/internals/testing.md describes what a run does and what it checks.
package cluster
