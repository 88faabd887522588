// Package conformance lets test suites and programs that others wrote judge the server.
// It is a module of its own, so that what those suites import stays out of the other two.
// docs/conformance.md describes the make targets that install them and run these tests.
package conformance
