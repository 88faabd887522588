// Package integration tests the built server from outside, as clients and operators meet it.
// It imports none of the product's code.
package integration
